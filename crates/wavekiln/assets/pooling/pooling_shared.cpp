// The host code that is the same in every program of a sweep.
#include "pooling_harness.cpp"

#include "pooling_support.hpp"

namespace pooling {
POOLING_INSTANTIATE(template, 2)
POOLING_INSTANTIATE(template, 3)
} // namespace pooling
