// Many transposes in one call. cuttpy/_engine/schedules/batch.py drives them.
#include <nanobind/stl/complex.h>

#include "../batch/cuda.h"
#include "../batch/host.h"
#include "../float_mode.h"
#include "executable.h"
#include "planning.h"

namespace cuttpy::batch {
namespace {

bool read_permutation(nb::handle given, int rank, Extents& axes) {
  if (!read_integers(given.ptr(), axes) || axes.size() != rank) return false;
  u64 taken = 0;
  for (Offset& axis : axes) {
    if (axis < 0) axis += rank;
    if (axis < 0 || axis >= rank || taken >> axis & 1) return false;
    taken |= u64(1) << axis;
  }
  return true;
}

class Batch {
 public:
  // `axes` has one entry for all, or one each. permutation(axes, rank, index) checks what is not plain.
  Batch(const Layouts& sources, Offset result_item_bytes, nb::list axes, nb::handle permutation)
      : blocks(sources, result_item_bytes) {
    std::vector<nb::object> last_given(kMaxRank + 1);
    std::vector<Extents> by_rank(kMaxRank + 1);
    for (Offset i = 0; i < sources.size(); i++) {
      const nb::object given = axes[axes.size() > 1 ? i : 0];
      const int rank = sources[i].rank;
      if (!given.is(last_given[rank]) && !read_permutation(given, rank, by_rank[rank]))
        by_rank[rank] = to_list<Extents>(invoke(permutation, given, nb::int_(rank), nb::int_(i)));
      last_given[rank] = given;
      blocks.permute_next(by_rank[rank]);
    }
  }

  // Gives the numbers of the blocks that must run alone.
  nb::list part(Offset least_alone_bytes, bool on_gpu) {
    nb::list alone;
    for (Offset i = 0; i < blocks.size(); i++) {
      const bool too_wide = on_gpu && std::max(blocks.sources[i].span().bytes(),
                                               blocks.results[i].span().bytes()) > kMostGatheredSpan;
      if (too_wide || blocks.bytes[i] >= least_alone_bytes) {
        alone.append(i);
      } else if (blocks.bytes[i]) {
        together.push_back(i);
        together_bytes += blocks.bytes[i];
      }
    }
    return alone;
  }

  // NumPy arrays on one allocation, and their addresses.
  nb::tuple allocate(nb::handle dtype) const {
    if (!PyArray_DescrCheck(dtype.ptr())) throw nb::type_error("expected a NumPy dtype");
    const npy_intp size = blocks.fresh_bytes + kLineBytes;
    const nb::object bytes = checked(reinterpret_cast<PyObject*>(PyArray_DescrFromType(NPY_UINT8)));
    const nb::object memory = new_array(reinterpret_cast<PyArray_Descr*>(bytes.ptr()), 1, &size, false);
    const Offset base = ceil_div(Offset(PyArray_DATA(as_array(memory))), kLineBytes) * kLineBytes;
    auto* const type = reinterpret_cast<PyArray_Descr*>(dtype.ptr());
    nb::list arrays;
    Addresses addresses = {blocks.results.addresses};
    for (Offset i = 0; i < blocks.size(); i++) {
      Extents shape;
      for (Axis axis : blocks.results[i]) shape.push(axis.length);
      void* const data = reinterpret_cast<void*>(addresses.values[i] += base);
      if (!blocks.bytes[i]) {
        arrays.append(new_array(type, shape.size(), shape.begin(), false));
        continue;
      }
      dtype.inc_ref();
      const nb::object array = checked(PyArray_NewFromDescr(&PyArray_Type, type, shape.size(), shape.begin(),
                                                            nullptr, data, NPY_ARRAY_WRITEABLE, nullptr));
      if (PyArray_SetBaseObject(as_array(array), memory.inc_ref().ptr())) throw nb::python_error();
      arrays.append(array);
    }
    return nb::make_tuple(arrays, std::move(addresses));
  }

  Held hold(const Work& work, const Machine& machine) {
    for (Offset i : together) {
      std::unique_ptr<Programs>& programs = work.scales(i) ? converted_ : plain_;
      if (!programs) programs = std::make_unique<Programs>(blocks, together, work.items(i), machine);
      if (work.alphas.size() == 1) break;
    }
    return {plain_.get(), converted_.get()};
  }

  Blocks blocks;
  std::vector<Offset> together;
  Offset together_bytes = 0;

 private:
  std::unique_ptr<Programs> plain_, converted_;
};

// One run of a batch.
class Run {
 public:
  Run(Batch& batch, const Addresses& src, const Addresses& dst, nb::handle epilogue, bool converts,
      nb::list alphas, std::complex<double> beta)
      : batch_(batch), work_{src.values, dst.values, batch.together, {}, {}, converts, {}, beta} {
    work_.plain = read_items(batch.blocks.sources.item_bytes, nb::none());
    work_.converted = read_items(batch.blocks.sources.item_bytes, epilogue);
    for (nb::handle alpha : alphas) work_.alphas.push_back(nb::cast<std::complex<double>>(alpha));
    if (Offset(src.values.size()) != batch.blocks.size() || src.values.size() != dst.values.size())
      throw std::invalid_argument("a batch needs an address for each block");
  }

  // The first block with an epilogue whose items a GPU could not load or store, or -1.
  Offset misaligned() const {
    auto fits = [](const Layout& layout, Offset bits) {
      for (Axis axis : layout) bits |= axis.length > 1 ? axis.stride : 0;
      return layout.empty() || bits % layout.item_bytes == 0;
    };
    const Blocks& blocks = batch_.blocks;
    for (Offset i = 0; i < blocks.size(); i++)
      if (work_.scales(i) &&
          !(fits(blocks.sources[i], work_.src[i]) && fits(blocks.results[i], work_.dst[i])))
        return i;
    return -1;
  }

  void on_host(const Library& library, int threads, const Machine& machine, bool held, nb::dict alone) const {
    const DefaultFloatMode mode;
    const Site site = {nb::none(), &library, threads};
    const std::vector<Alone> ready = prepare(alone, site);
    const Held programs = held ? batch_.hold(work_, machine) : Held{};
    const int thread_count = library.threads(threads);
    auto run = [&] { run_on_host(batch_.blocks, work_, programs, machine, thread_count); };
    batch_.together_bytes < kReleaseGilBytes ? run() : without_gil(run);
    finish(ready, site);
  }

  // load(parameter_bytes) gives the handle of that kernel.
  void on_device(const Library& library, nb::handle_t<Gpu> gpu, Stream stream, bool wide, nb::handle load,
                 nb::dict alone) const {
    const DefaultFloatMode mode;
    const Site site = {gpu, &library, 0, stream};
    const std::vector<Alone> ready = prepare(alone, site);
    std::vector<Gather> gathers = pack(batch_.blocks, work_, wide);
    std::vector<Offset> functions;
    for (const Gather& gather : gathers)
      functions.push_back(to_offset(invoke(load, nb::int_(gather.parameter_bytes))));
    on_gpu(gpu, [&](Device& device) {
      for (std::size_t i = 0; i < gathers.size(); i++) {
        void* arguments[] = {&gathers[i].src, &gathers[i].dst, gathers[i].plan.data()};
        device.start(reinterpret_cast<void*>(functions[i]), gathers[i].blocks, kBatchThreads, 0, arguments,
                     stream);
      }
    });
    finish(ready, site);
  }

  Offset launches(bool wide) const { return pack(batch_.blocks, work_, wide).size(); }

 private:
  struct Alone {
    Offset block;
    nb::object ready;
  };

  // Whatever can be refused is, before anything is written.
  std::vector<Alone> prepare(nb::dict executables, const Site& site) const {
    std::vector<Alone> ready;
    for (auto [number, executable] : executables) {
      const Offset i = to_offset(number);
      ready.push_back({i, Executable::ready(executable, site, work_.src.at(i), work_.dst.at(i))});
    }
    return ready;
  }

  void finish(const std::vector<Alone>& alone, const Site& site) const {
    for (const auto& [i, ready] : alone)
      Executable::run(ready, site, work_.src[i], work_.dst[i], make_scaling(work_.alpha(i), work_.beta));
  }

  Batch& batch_;
  Work work_;
};

}  // namespace
}  // namespace cuttpy::batch

void cuttpy::bind_batch(nb::module_& m) {
  using namespace batch;
  nb::class_<Batch>(m, "Batch")
      .def(nb::init<const Layouts&, Offset, nb::list, nb::handle>())
      .def_prop_ro("sources", [](const Batch& self) -> const Layouts& { return self.blocks.sources; })
      .def_prop_ro("results", [](const Batch& self) -> const Layouts& { return self.blocks.results; })
      .def_prop_ro("together", [](const Batch& self) { return self.together.size(); })
      .def_ro("together_bytes", &Batch::together_bytes)
      .def("axes",
           [](const Batch& self, std::size_t i) {
             if (Offset(i) >= self.blocks.size()) throw nb::index_error();
             const Extents axes = self.blocks.axes(i);
             return to_tuple(axes.begin(), axes.size());
           })
      .def("write_to", [](Batch& self, const Layouts& layouts) { self.blocks.write_to(layouts); })
      .def("part", &Batch::part)
      .def("allocate", &Batch::allocate);
  nb::class_<Run>(m, "BatchRun")
      .def(nb::init<Batch&, const Addresses&, const Addresses&, nb::handle, bool, nb::list,
                    std::complex<double>>(),
           nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg(),
           nb::keep_alive<1, 2>())
      .def("misaligned", &Run::misaligned)
      .def("on_host", &Run::on_host)
      .def("on_device", &Run::on_device)
      .def("launches", &Run::launches);
}
