// Finds the code object for the pretended GPU in an offload bundle.
#include "standin.hpp"

#include <elf.h>
#include <zstd.h>

namespace standin {
namespace {

constexpr Bytes plain_magic = "__CLANG_OFFLOAD_BUNDLE__";
constexpr Bytes compressed_magic = "CCOB";

std::string decompress(Bytes image) {
    constexpr std::uint16_t zstd_method = 1;
    const auto format = read_at<std::uint16_t>(image, 4);
    if (format != 2 && format != 3) fail("compressed bundle format " + std::to_string(format) + " is unknown");
    if (read_at<std::uint16_t>(image, 6) != zstd_method) fail("the bundle is not compressed with zstd");

    // Format 3 widens the two sizes to 64 bits. An 8-byte hash ends the header.
    const std::size_t width = format == 2 ? 4 : 8;
    const auto size_at = [&](std::size_t offset) -> std::uint64_t {
        return format == 2 ? read_at<std::uint32_t>(image, offset) : read_at<std::uint64_t>(image, offset);
    };
    const std::size_t header_size = 8 + 2 * width + 8;
    const Bytes frame = slice(image, header_size, size_at(8) - header_size);
    std::string plain(size_at(8 + width), '\0');
    const std::size_t size = ZSTD_decompress(plain.data(), plain.size(), frame.data(), frame.size());
    if (ZSTD_isError(size)) fail(std::string("cannot decompress the bundle: ") + ZSTD_getErrorName(size));
    if (size != plain.size()) fail("the compressed bundle's header misstates its size");
    return plain;
}

std::string generic_family_of(const std::string& processor) {
    constexpr const char* families[][2] = {
        {"gfx908", ""},        {"gfx90a", ""},        {"gfx90", "gfx9"},
        {"gfx94", "gfx9-4"},   {"gfx95", "gfx9-4"},   {"gfx101", "gfx10-1"},
        {"gfx103", "gfx10-3"}, {"gfx11", "gfx11"},    {"gfx120", "gfx12"},
    };
    for (const auto& [prefix, family] : families)
        if (processor.starts_with(prefix)) return std::string(family) + "-generic";
    return "";
}

// Zero for code that the GPU cannot run. A feature that either side leaves open matches.
int fitness(const std::string& code, const std::string& gpu) {
    int score;
    if (processor_of(code) == processor_of(gpu)) score = 10;
    else if (processor_of(code) == generic_family_of(processor_of(gpu))) score = 1;
    else return 0;
    for (const std::string feature : {":xnack+", ":xnack-", ":sramecc+", ":sramecc-"}) {
        if (code.find(feature) == std::string::npos) continue;
        if (gpu.find(feature) != std::string::npos) ++score;
        else if (gpu.find(feature.substr(0, feature.size() - 1)) != std::string::npos) return 0;
    }
    return score;
}

Bytes choose_entry(Bytes bundle) {
    std::size_t cursor = plain_magic.size();
    const auto next_number = [&] {
        cursor += 8;
        return read_at<std::uint64_t>(bundle, cursor - 8);
    };
    Bytes best;
    int best_fitness = 0;
    std::string offered;
    for (std::uint64_t remaining = next_number(); remaining > 0; --remaining) {
        const std::uint64_t offset = next_number();
        const std::uint64_t size = next_number();
        const std::uint64_t id_size = next_number();
        const Bytes id = slice(bundle, cursor, id_size);
        cursor += id_size;
        const std::size_t dash = id.find("-gfx");
        if (!id.starts_with("hip") || dash == Bytes::npos) continue;
        const std::string target(id.substr(dash + 1));
        offered += " " + target;
        if (const int score = fitness(target, target_id()); score > best_fitness) {
            best = slice(bundle, offset, size);
            best_fitness = score;
        }
    }
    if (!best_fitness)
        fail("no code object for " + target_id() + "; the bundle has" + (offered.empty() ? " none" : offered));
    return best;
}

} // namespace

bool is_for_other_variant(Bytes image) {
    const std::string target = image.starts_with(ELFMAG) ? parse_code_object(image).target : "";
    return processor_of(target) == processor_of(target_id()) && !fitness(target, target_id());
}

CodeObject load_for_this_gpu(Bytes image) {
    std::string decompressed;
    if (image.starts_with(compressed_magic)) image = decompressed = decompress(image);
    if (!image.starts_with(ELFMAG)) {
        if (!image.starts_with(plain_magic)) fail("device code is neither a bundle nor a code object");
        image = choose_entry(image);
    }
    CodeObject code = parse_code_object(image);
    // Version 3 of the metadata names no target.
    if (!code.target.empty() && !fitness(code.target, target_id()))
        fail("no code object for " + target_id() + "; this one was compiled for " + code.target);
    return code;
}

} // namespace standin
