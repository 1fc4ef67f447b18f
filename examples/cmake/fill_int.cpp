#include "fill.hpp"

void fill_int(int* data, int value, int blocks) { fill<<<blocks, 256>>>(data, value); }
