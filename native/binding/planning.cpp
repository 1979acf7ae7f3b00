// What both planners ask of native code: constants, simplified problems and families.
#include "planning.h"

#include <nanobind/stl/string_view.h>

#include "../box.h"
#include "../cuda/launch.h"
#include "../family.h"
#include "../host/recipe.h"

namespace cuttpy {
namespace {

// PlanKey is a tuple, and its fields never move: wisdom files have them.
constexpr int kShape = 1, kPerm = 2, kDsize = 3, kSrcStrides = 5, kDstStrides = 6, kEpilogue = 7;

Problem from_key(const nb::tuple& key) {
  const Items items = read_items(to_offset(key[kDsize]), key[kEpilogue]);
  const auto shape = to_list<Extents>(key[kShape]);
  const auto perm = to_list<Numbers>(key[kPerm]);
  auto strides = [&](int field, Offset size, auto length) {
    if (!key[field].is_none()) return to_list<Extents>(key[field]);
    Extents packed;
    for (int i = 0; i < shape.size(); size *= length(i++)) packed.push(size);
    return packed;
  };
  const Extents src = strides(kSrcStrides, items.src_size, [&](int i) { return shape[i]; });
  const Extents dst = strides(kDstStrides, items.dst_size, [&](int i) { return shape[perm[i]]; });
  Problem problem(items);
  for (int i = 0; i < perm.size(); i++) problem.loops.push({shape[perm[i]], src[perm[i]], dst[i]});
  return problem;
}

void bind_problem(nb::module_& m) {
  auto span = [](Side side) {
    return [side](const Problem& self) { return nb::make_tuple(self.span(side).low, self.span(side).high); };
  };
  nb::class_<Problem>(m, "Problem")
      .def(
          "__init__",
          [](Problem* self, const nb::tuple& key, Offset alignment, int passes) {
            simplify(*new (self) Problem(from_key(key)), alignment, passes);
          },
          nb::arg(), nb::arg("alignment") = kWidestElementBytes, nb::arg("passes") = kPasses)
      .def_prop_ro("loops",
                   [](const Problem& self) {
                     nb::list loops;
                     for (const Loop& loop : self.loops)
                       loops.append(nb::make_tuple(loop.length, loop.from, loop.to));
                     return loops;
                   })
      .def_prop_ro("src_size", [](const Problem& self) { return self.src_size; })
      .def_prop_ro("dst_size", [](const Problem& self) { return self.dst_size; })
      .def_ro("src_start", &Problem::src_start)
      .def_ro("dst_start", &Problem::dst_start)
      .def_prop_ro("bytes", &Problem::bytes)
      .def_prop_ro("is_copy", &Problem::is_copy)
      .def_prop_ro("src_span", span(kSrc))
      .def_prop_ro("dst_span", span(kDst))
      .def_prop_ro("signature", [](const Problem& self) {
        const std::string text = signature(self);
        return nb::bytes(text.data(), text.size());
      });

  m.def("grow_box", [](nb::handle loops, nb::handle src_order, nb::handle dst_order, Offset align_bytes,
                       bool source_first, Offset run_elements, Offset box_elements) {
    const Extents box =
        Grower{to_loops(loops), to_list<Numbers>(src_order), to_list<Numbers>(dst_order), align_bytes}.grow(
            source_first ? kSrc : kDst, run_elements, box_elements);
    return to_tuple(box.begin(), box.size());
  });

  nb::class_<Family>(m, "Family")
      .def("__init__",
           [](Family* self, const Problem& base, nb::handle box, nb::handle src_run, nb::handle dst_run) {
             new (self)
                 Family{base, to_list<Extents>(box), to_list<Numbers>(src_run), to_list<Numbers>(dst_run)};
           })
      .def("waste", &Family::waste);
}

void bind_constants(nb::module_& m) {
  m.attr("MAX_RANK") = kMaxRank;
  m.attr("PASSES") = kPasses;
  m.attr("LINE_BYTES") = kLineBytes;
  m.attr("SECTOR_BYTES") = kSectorBytes;
  m.attr("WORD_BYTES") = kWordBytes;
  nb::dict formats;
#define CUTTPY_ENTER(name) formats[#name] = size_of(Format::name);
  CUTTPY_FORMATS(CUTTPY_ENTER)
#undef CUTTPY_ENTER
  m.attr("FORMATS") = formats;
}

}  // namespace

Items read_items(Offset size, nb::handle epilogue) {
  if (epilogue.is_none()) return {size, size, {}};
  auto format = [&](const char* side) {
    return format_named(nb::cast<std::string_view>(epilogue.attr(side)));
  };
  const Epilogue read = {true, format("src"), format("dst"), nb::cast<bool>(epilogue.attr("conj"))};
  return {size, size_of(read.to), read};
}

void bind_planning(nb::module_& m) {
  bind_constants(m);
  bind_problem(m);
}

}  // namespace cuttpy
