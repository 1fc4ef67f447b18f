// A whole benchmark program in one compile. The instance header comes first, through `-include`.
#include "pooling_harness.cpp"

#include "pooling_main.inc"
