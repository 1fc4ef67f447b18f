#include "fill.hpp"

void fill_float(float* data, float value, int blocks) { fill<<<blocks, 256>>>(data, value); }
