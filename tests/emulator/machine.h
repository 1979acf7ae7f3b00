// What machine.cpp gives to a kernel.
#pragma once

struct Dim {
  unsigned x;
};

extern Dim threadIdx, blockIdx, blockDim;

constexpr unsigned kSharedBase = 1024;

char* find_shared(unsigned address, unsigned bytes);
void queue_copy(unsigned to, const char* from, unsigned bytes);
void finish_copies();
void wait_for_block();
unsigned from_next_lane(unsigned value);
bool __any_sync(unsigned lanes, bool holds);
