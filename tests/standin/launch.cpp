// Checks one launch against its kernel's metadata, and logs it.
#include "standin.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

namespace standin {
namespace {

bool fits(const Kernel& kernel, const Geometry& geometry) {
    const auto volume = [](dim3 size) { return static_cast<double>(size.x) * size.y * size.z; };
    return volume(geometry.grid) > 0 && volume(geometry.block) > 0 &&
           volume(geometry.block) <= static_cast<double>(kernel.max_block_size) &&
           geometry.dynamic_lds <= lds_per_block() && geometry.dynamic_lds + kernel.static_lds <= lds_per_block();
}

Bytes packed_buffer(void** extra) {
    const char* buffer = nullptr;
    std::size_t size = 0;
    for (; extra && *extra != HIP_LAUNCH_PARAM_END; extra += 2) {
        if (*extra == HIP_LAUNCH_PARAM_BUFFER_POINTER) buffer = static_cast<const char*>(extra[1]);
        if (*extra == HIP_LAUNCH_PARAM_BUFFER_SIZE) size = *static_cast<const std::size_t*>(extra[1]);
    }
    return buffer ? Bytes(buffer, size) : Bytes();
}

// Copies argument by argument, so the gaps between them hold zeros and not the caller's garbage.
std::string lay_out_arguments(const Kernel& kernel, void** pointers, void** extra) {
    const Bytes packed = packed_buffer(extra);
    std::string segment;
    for (const auto [offset, size] : kernel.explicit_arguments) {
        if (!pointers && packed.size() < offset + size) fail("too few argument bytes for " + kernel.name);
        segment.resize(std::max(segment.size(), offset + size));
        std::memcpy(&segment[offset], pointers ? *pointers++ : packed.data() + offset, size);
    }
    return segment;
}

// Metadata gives a struct's size but not its fields, so only the caller can say where padding is.
void mask_padding(const std::string& kernel_name, std::string& hex) {
    const char* setting = std::getenv("STANDIN_PADDING");
    for (Bytes rules = setting ? setting : ""; !rules.empty();) {
        const std::string rule(rules.substr(0, rules.find(',')));
        rules.remove_prefix(std::min(rules.size(), rule.size() + 1));
        const std::size_t colon = rule.find(':');
        unsigned offset = 0, size = 0;
        char excess;
        if (colon == std::string::npos || std::sscanf(&rule[colon], ":%u+%u%c", &offset, &size, &excess) != 2)
            fail("STANDIN_PADDING has `" + rule + "`, but takes NAME:OFFSET+SIZE");
        if (kernel_name.find(rule.substr(0, colon)) == std::string::npos) continue;
        const std::size_t end = std::min(hex.size(), 2 * (std::size_t{offset} + size));
        for (std::size_t i = 2 * std::size_t{offset}; i < end; ++i) hex[i] = '.';
    }
}

std::string log_line(const Kernel& kernel, const Geometry& geometry, Bytes segment) {
    std::string hex;
    for (const char byte : segment)
        for (const int shift : {4, 0}) hex += "0123456789abcdef"[byte >> shift & 15];
    mask_padding(kernel.name, hex);

    const auto triple = [](dim3 size) {
        return std::to_string(size.x) + "," + std::to_string(size.y) + "," + std::to_string(size.z);
    };
    std::string arguments;
    for (const auto [offset, size] : kernel.explicit_arguments)
        arguments += (arguments.empty() ? "" : ",") + std::to_string(offset) + ":" + hex.substr(2 * offset, 2 * size);
    return kernel.name + " grid=" + triple(geometry.grid) + " block=" + triple(geometry.block) +
           " lds=" + std::to_string(geometry.dynamic_lds) + " args=" + arguments + "\n";
}

// One write, so that lines from several threads or processes stay whole.
void append(const char* path, const std::string& line) {
    const int file = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (file < 0 || write(file, line.data(), line.size()) != static_cast<ssize_t>(line.size()))
        fail(std::string("cannot append to STANDIN_LOG, ") + path);
    close(file);
}

} // namespace

hipError_t launch(const Kernel& kernel, const Geometry& geometry, void** pointers, void** extra) {
    if (!fits(kernel, geometry)) return record(hipErrorInvalidConfiguration);
    const std::string segment = lay_out_arguments(kernel, pointers, extra);
    if (const char* path = std::getenv("STANDIN_LOG"); path && *path) append(path, log_line(kernel, geometry, segment));
    if (is_switched_on("STANDIN_POOLING")) emulate_pooling(kernel.name, segment);
    return hipSuccess;
}

} // namespace standin
