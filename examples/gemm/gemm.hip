// C = A * B in fp16, with A and C by rows and B by columns.
#include "ck_tile/core.hpp"
#include "ck_tile/host/kernel_launch.hpp"
#include "ck_tile/ops/epilogue.hpp"
#include "ck_tile/ops/gemm.hpp"

using namespace ck_tile;
using Row = tensor_layout::gemm::RowMajor;
using Column = tensor_layout::gemm::ColumnMajor;

using Shape = TileGemmShape<sequence<{{ tile_m }}, {{ tile_n }}, {{ tile_k }}>, sequence<2, 2, 1>, sequence<32, 32, 16>>;
using Traits = TileGemmUniversalTraits<{{ pad_m }}, {{ pad_n }}, false, false, Row, Column, Row>;
using Problem = UniversalGemmPipelineProblem<half_t, half_t, float, Shape, Traits, GemmPipelineScheduler::Intrawave,
                                             true, TailNumber::Full>;
using Epilogue = CShuffleEpilogue<CShuffleEpilogueProblem<
    half_t, half_t, tuple<>, float, half_t, tuple<>, Row, element_wise::PassThrough, {{ tile_m }}, {{ tile_n }},
    2, 2, 32, 32, 16, false, memory_operation_enum::set>>;
using Partitioner = GemmSpatiallyLocalTilePartitioner<Shape, 8, 4>;
using Kernel = GemmKernel<Partitioner, GemmPipelineAgBgCr{{ pipeline }}<Problem>, Epilogue>;
using Schedule = BaseGemmPipelineAgBgCr{{ pipeline }}<Problem>;

// The mean milliseconds of a launch, or a negative number for a problem that this kernel does not suit.
float time_gemm(const GemmHostArgs& problem, int warmup, int repeat) {
    const auto arguments = Kernel::MakeKernelArgs(problem);
    const index_t loops = integer_divide_ceil(problem.K, {{ tile_k }});
    if (!Kernel::IsSupportedArgument(arguments) || !Schedule::BlockHasHotloop(loops) ||
        Schedule::GetBlockLoopTailNum(loops) != TailNumber::Full)
        return -1;
    const dim3 grid = Kernel::GridSize(problem.M, problem.N, 1);
    return launch_kernel(stream_config{nullptr, true, 0, warmup, repeat},
                         make_kernel<1>(Kernel{}, grid, Kernel::BlockSize(), 0, arguments));
}
