// Launches kernels/cycles.cu.
#pragma once

#include "../cycles.h"
#include "device.h"

namespace cuttpy {

// `function` was compiled for words of this size. The device must be current.
void launch_cycles(const Device&, void* function, Offset word_bytes, const Cycles&, Offset array,
                   Offset scratch, Stream);

}  // namespace cuttpy
