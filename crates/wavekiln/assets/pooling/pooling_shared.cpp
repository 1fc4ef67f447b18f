// The host code that is the same in every program of a sweep.
#include "pooling_harness.cpp"

#include "pooling_support.hpp"

namespace pooling {
POOLING_INSTANTIATE(template, 2)
POOLING_INSTANTIATE(template, 3)
} // namespace pooling

#ifdef POOLING_SHARES_LOGGING
namespace ck_tile {
bool EnvIsEnabled(env::CK_TILE_LOGGING variable) { return EnvIsEnabled<env::CK_TILE_LOGGING>(variable); }
void CK_TILE_ERROR(const char* message) noexcept { CK_TILE_ERROR<const char*&>(message); }
} // namespace ck_tile
#endif
