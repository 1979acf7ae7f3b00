#include "tuner.h"

#include <chrono>
#include <utility>

namespace cuttpy {
namespace {

// Asking the driver about an event costs about as much as a launch, so only one call in this many does.
constexpr unsigned kLaunchesPerPoll = 8;

// What changes a call's time without being part of its key.
std::int64_t conditions(int threads, const Scaling& scaling) {
  return std::int64_t(threads) << 3 | (scaling.beta_kind == kZero) << 2 | (scaling.alpha_kind == kOne) << 1 |
         scaling.has_factor_arrays();
}

}  // namespace

Tuner::Tuner(nb::list variants, int calls, const Trials::Costs& costs)
    : trials(int(variants.size()), calls, costs) {
  for (nb::handle each : variants) {
    if (!each.type().is(variants[0].type())) throw nb::type_error("variants must be for one kind of device");
    variants_.push_back(nb::borrow(each));
  }
}

void Tuner::run(const Site& site, Offset src, Offset dst, const Scaling& scaling) {
  site.gpu.is_none() ? run_on_host(site, src, dst, scaling) : run_on_gpu(site, src, dst, scaling);
}

void Tuner::run_on_host(const Site& site, Offset src, Offset dst, const Scaling& scaling) {
  using Clock = std::chrono::steady_clock;
  const int threads = site.library->threads(site.threads);
  const Trials::Step step = trials.next(conditions(threads, scaling));
  const Program &program = *nb::inst_ptr<Program>(variant(step.variant)),
                &plan = *nb::inst_ptr<Program>(variant(0));
  const Call call = {reinterpret_cast<const char*>(src), reinterpret_cast<char*>(dst), &scaling};
  std::chrono::duration<double> taken{};
  bool failed = false;
  without_gil([&] {
    try {
      const Clock::time_point start = Clock::now();
      program.run(call, threads);
      taken = Clock::now() - start;
    } catch (const std::bad_alloc&) {
      // The variant had no room for its stage, and has written nothing.
      failed = true;
      plan.run(call, threads);
    }
  });
  if (failed) return trials.drop(step.variant);
  if (step.sample != Trials::kUntimed) trials.report(step.sample, taken.count());
}

void Tuner::run_on_gpu(const Site& site, Offset src, Offset dst, const Scaling& scaling) {
  if (nb::inst_ptr<Gpu>(site.gpu)->captures(site.stream))
    return Executable::run(variant(0), site, src, dst, scaling);
  if (!gpu_) gpu_ = nb::borrow(site.gpu);
  const Trials::Step step = trials.next(conditions(0, scaling));
  const Launch &launch = *nb::inst_ptr<Launch>(variant(step.variant)),
               &plan = *nb::inst_ptr<Launch>(variant(0));

  // This call takes the stopwatches for itself, because other threads run while it has no GIL.
  std::vector<Pending> polled;
  if (++launches_ % kLaunchesPerPoll == 0) polled.swap(pending_);
  std::size_t finished = 0;
  Stopwatch stopwatch;
  bool failed = false;
  on_gpu(site.gpu, [&](Device& device) {
    if (step.sample != Trials::kUntimed) stopwatch.start(device, site.stream);
    try {
      device.run(launch, src, dst, scaling, site.stream);
    } catch (const DriverError&) {
      // A device may refuse the shared memory that a variant asks for. Any other error comes again.
      failed = true;
      device.run(plan, src, dst, scaling, site.stream);
    }
    stopwatch.stop(site.stream);
    while (finished < polled.size() && polled[finished].stopwatch.read(polled[finished].seconds)) finished++;
  });

  for (std::size_t i = 0; i < finished; i++) trials.report(polled[i].sample, polled[i].seconds);
  pending_.insert(pending_.begin(), std::make_move_iterator(polled.begin() + finished),
                  std::make_move_iterator(polled.end()));
  if (failed) return trials.drop(step.variant);
  if (step.sample != Trials::kUntimed) pending_.push_back({step.sample, std::move(stopwatch)});
}

void bind_tuner(nb::module_& m) {
  m.attr("TUNING_BUDGET") = Trials::kBudget;
  nb::class_<Tuner>(m, "Tuner")
      .def("__init__", [](Tuner* self, nb::list variants, int calls, double call_seconds,
                          double listing_seconds, double timing_seconds) {
        new (self) Tuner(variants, calls, {call_seconds, listing_seconds, timing_seconds});
      });
}

}  // namespace cuttpy
