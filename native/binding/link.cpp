#include "link.h"

#include <pthread.h>

namespace cuttpy {
namespace {

// For fewer bytes, packing an array costs less than asking whether it is pinned, and waiting for its copy.
constexpr Offset kLeastPinnedBytes = 16 << 10;

// The rings that no transfer is using, each with its Gpu. The GIL guards them. A forked child has neither the
// pinned pages nor a driver that works, so it forgets them.
struct IdleRing {
  nb::object gpu;
  Ring* ring;
};
auto* idle_rings = new std::vector<IdleRing>;

void forget_rings() { idle_rings = new std::vector<IdleRing>; }

// A ring, for as long as one transfer needs it. Threads that transfer at the same time get one each.
class Lease {
 public:
  explicit Lease(nb::handle gpu) : gpu(nb::borrow(gpu)), home_(idle_rings) {
    const auto found =
        std::find_if(home_->rbegin(), home_->rend(), [&](const IdleRing& idle) { return idle.gpu.is(gpu); });
    if (found == home_->rend()) {
      ring = new Ring(*nb::inst_ptr<Gpu>(gpu));
    } else {
      ring = found->ring;
      home_->erase(std::next(found).base());
    }
  }
  Lease(const Lease&) = delete;
  ~Lease() { home_->push_back({gpu, ring}); }

  bool is_inherited() const { return home_ != idle_rings; }

  template <class Work>
  void use(Work work) const {
    on_gpu(gpu, [&](Device&) { work(*ring); });
  }

  const nb::object gpu;
  Ring* ring;

 private:
  std::vector<IdleRing>* home_;
};

void refuse_capture(nb::handle gpu, Stream stream) {
  Device& device = *nb::inst_ptr<Gpu>(gpu);
  bool is_captured;
  device.within([&] { is_captured = Ring::meets_capture(device, stream); });
  if (is_captured)
    throw nb::value_error(
        "a CUDA graph cannot capture a transfer between two devices, because the host takes part in it; "
        "transfer before the capture or between replays, into an array that the graph reads");
}

std::vector<Stream> to_streams(nb::handle handles) {
  std::vector<Stream> streams;
  for (nb::handle each : handles) streams.push_back(to_offset(each));
  return streams;
}

// The copies of a transfer of many slabs, on its ring's own stream. Ending it is one native call, which
// Ctrl-C cannot cut short, and it keeps the arrays alive until then. So no copy outlives the memory that it
// uses.
class Link {
 public:
  // Each of `ends` is a Gpu, the stream of its kernels, and other streams on which its array may be in use.
  // Across two GPUs the source comes first.
  Link(Direction direction, nb::list ends, nb::object owners) : direction_(direction), owners_(owners) {
    for (nb::handle end : ends) {
      nb::cast<Gpu&>(end[0]);
      ends_.push_back({std::make_unique<Lease>(end[0]), Stream(to_offset(end[1])), to_streams(end[2])});
    }
  }
  Link(const Link&) = delete;
  ~Link() {
    try {
      close(true);
    } catch (const DriverError&) {
    }
  }

  void open() {
    for (std::size_t i = 0; i < ends_.size(); i++) {
      const End& end = ends_[i];
      on_gpu(end.lease->gpu, [&](Device& device) {
        for (Stream other : end.others) device.order(other, end.work);
      });
      meet(i);
    }
  }

  nb::tuple take(Offset bytes, Offset most_bytes) {
    int buffer = 0;
    lease().use([&](Ring& ring) { buffer = ring.take(bytes, most_bytes); });
    return nb::make_tuple(buffer, lease().ring->address(buffer));
  }

  // `buffer` is the one that the copy uses, or -1. With none, the host's side is the caller's own memory.
  void copy(Offset to, Offset from, Offset bytes, int buffer) {
    host_must_wait_ |= direction_ != Direction::across && buffer < 0;
    lease().use([&](Ring& ring) {
      ring.copy(direction_, to, from, bytes, ring.copies(), *ends_.back().lease->ring);
      if (buffer >= 0) ring.hold(buffer % Ring::kBuffers, ring.copies());
    });
  }

  void wait(unsigned buffer) {
    lease().use([&](Ring& ring) { ring.wait(buffer % Ring::kBuffers); });
  }

  void meet(std::size_t number) {
    const End& end = ends_.at(number);
    lease().use([&](Ring& ring) { ring.meet(*end.lease->ring, end.work); });
  }

  // Orders each array's streams after the copies. After a failure the host waits for the copies too.
  void close(bool failed) {
    if (ends_.empty() || lease().is_inherited()) return;
    std::exception_ptr error;
    try {
      for (std::size_t i = 0; i < ends_.size(); i++) {
        meet(i);
        on_gpu(ends_[i].lease->gpu, [&](Device& device) {
          for (Stream other : ends_[i].others) device.order(ends_[i].work, other);
        });
      }
    } catch (const DriverError&) {
      error = std::current_exception();
    }
    const std::vector<End> ends = std::exchange(ends_, {});
    const nb::object owners = std::move(owners_);
    if (failed || error || host_must_wait_) ends[0].lease->use([](Ring& ring) { ring.wait_for_copies(); });
    if (error && !failed) std::rethrow_exception(error);
  }

 private:
  struct End {
    std::unique_ptr<Lease> lease;
    Stream work;
    std::vector<Stream> others;
  };

  const Lease& lease() const { return *ends_.at(0).lease; }

  Direction direction_;
  nb::object owners_;
  std::vector<End> ends_;
  bool host_must_wait_ = false;
};

bool is_pinned(const Lease& lease, Span span) {
  bool pinned = false;
  if (span.bytes() >= kLeastPinnedBytes) lease.use([&](Ring& ring) { pinned = ring.is_pinned(span); });
  return pinned;
}

SmallTransfer::Stage to_stage(nb::tuple fields) {
  nb::cast<Bound&>(fields[0]);
  return {fields[0], fields[1], nb::cast<bool>(fields[2]), nb::cast<bool>(fields[3])};
}

}  // namespace

nb::object SmallTransfer::run(const Bound& whole, const Arguments& call) const {
  static const Scaling unscaled = make_scaling(1, 0);
  const Stream work = gpu_library->stream(call.stream, nb::inst_ptr<Gpu>(gpu)->number);
  refuse_capture(gpu, work);
  const bool fresh = call.out.is_none();
  Offset dst = call.dst;
  const nb::object result = fresh ? whole.allocate(call, dst) : nb::borrow(call.out);
  const nb::handle gpu_array = is_up ? result : call.x;
  const Offset in_host = is_up ? call.inputs[0] : dst, in_gpu = is_up ? dst : call.inputs[0];
  std::vector<Stream> others;
  if (whole.other_streams)
    others = to_streams(invoke(whole.other_streams, gpu_array, nb::none(), nb::int_(work)));

  // The first item of the bytes that cross, on each device. The allocator reuses the scratch only for later
  // work on the same stream.
  Offset host_item = in_host, gpu_item = in_gpu;
  nb::object scratch;
  if (!on_gpu.is_plain_copy) {
    scratch = invoke(allocate_scratch, gpu_array, call.stream);
    gpu_item = to_offset(scratch[1]) - span.low;
  }
  const Lease lease(gpu);
  const bool is_packed = !(on_host.is_plain_copy && is_pinned(lease, span.at(in_host)));
  int buffer = 0;
  lease.use([&](Ring& ring) { buffer = ring.take(is_packed ? span.bytes() : 0, most_bytes); });
  if (is_packed) host_item = lease.ring->address(buffer) - span.low;

  auto run_stage = [&](const Stage& stage, nb::handle stream, Offset from, Offset to) {
    const Scaling& scaling = stage.converts ? call.scaling : unscaled;
    nb::inst_ptr<Bound>(stage.bound)
        ->run({stage.input, stage.input, stream, &from, to, scaling, call.alpha, call.bias});
  };
  auto copy = [&](Direction direction, Offset to, Offset from) {
    lease.use([&](Ring& ring) {
      ring.copy(direction, to + span.low, from + span.low, span.bytes(), work, ring);
      ring.hold(buffer, work);
      if (!is_up || !is_packed) ring.wait(buffer);
    });
  };
  for (Stream other : others) cuttpy::on_gpu(gpu, [&](Device& device) { device.order(other, work); });
  if (is_up) {
    if (is_packed) run_stage(on_host, nb::none(), in_host, host_item);
    copy(Direction::up, gpu_item, host_item);
    if (scratch) run_stage(on_gpu, nb::int_(work), gpu_item, in_gpu);
    for (Stream other : others) cuttpy::on_gpu(gpu, [&](Device& device) { device.order(work, other); });
  } else {
    if (scratch) run_stage(on_gpu, nb::int_(work), in_gpu, gpu_item);
    copy(Direction::down, host_item, gpu_item);
    if (is_packed) run_stage(on_host, nb::none(), host_item, in_host);
  }
  if (!fresh) whole.out_library->written(result);
  return result;
}

void bind_link(nb::module_& m) {
  pthread_atfork(nullptr, nullptr, forget_rings);
  m.attr("RING_BUFFERS") = Ring::kBuffers;
  m.def("refuse_capture", [](nb::handle_t<Gpu> gpu, Stream stream) { refuse_capture(gpu, stream); });
  m.def("is_pinned",
        [](nb::handle_t<Gpu> gpu, Offset low, Offset high) { return is_pinned(Lease(gpu), {low, high}); });
  nb::enum_<Direction>(m, "Direction")
      .value("up", Direction::up)
      .value("down", Direction::down)
      .value("across", Direction::across);

  nb::class_<Link>(m, "Link")
      .def(nb::init<Direction, nb::list, nb::object>())
      .def("__enter__", &Link::open)
      .def(
          "__exit__",
          [](Link& self, nb::handle type, nb::handle, nb::handle) { self.close(!type.is_none()); },
          nb::arg().none(), nb::arg().none(), nb::arg().none())
      .def("take", &Link::take)
      .def("copy", &Link::copy)
      .def("wait", &Link::wait)
      .def("meet", &Link::meet);

  nb::class_<SmallTransfer>(m, "SmallTransfer")
      .def("__init__",
           [](SmallTransfer* self, bool is_up, nb::handle_t<Gpu> gpu, const Library& gpu_library,
              const Library& host_library, nb::tuple on_host, nb::tuple on_gpu, Offset low, Offset high,
              Offset most_bytes, nb::object allocate_scratch) {
             new (self) SmallTransfer{
                 is_up,       nb::borrow(gpu), &gpu_library,    to_stage(on_host), to_stage(on_gpu),
                 {low, high}, most_bytes,      allocate_scratch};
             // It is the library of the host's array that may limit the threads.
             nb::inst_ptr<Bound>(self->on_host.bound)->library = &host_library;
           })
      .def("attach", [](nb::pointer_and_handle<SmallTransfer> self, Bound& whole) {
        whole.transfer = nb::borrow(self.h);
        // The memo drops the whole when the plan cache evicts this.
        whole.copy.executable = nb::inst_ptr<Bound>(self.p->on_host.bound)->copy.executable;
      });
}

}  // namespace cuttpy
