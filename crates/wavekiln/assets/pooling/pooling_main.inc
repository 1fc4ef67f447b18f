int main(int argc, char** argv) {
    const pooling::Instance instance = pooling::describe<InDataType>(
        KERNEL_NAME, POOLING_DIM, SelectedKernel::op, SelectedKernel::output_index,
        [](const pooling::Problem& problem, const pooling::DeviceBuffers& buffers, int warmup, int repeat) {
            return pooling::launch_problem<POOLING_DIM>(SelectedKernel::launch, problem, buffers, warmup, repeat);
        });
    return pooling::run_benchmark(instance, argc, argv);
}
