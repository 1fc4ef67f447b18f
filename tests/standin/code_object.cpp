// Reads a code object's kernels and variables from its dynamic symbols and its metadata note.
#include "standin.hpp"

#include <elf.h>

namespace standin {
namespace {

// A MessagePack value. A map's keys and values alternate in `items`.
struct Node {
    std::uint64_t number = 0;
    Bytes text;
    std::vector<Node> items;

    const Node& operator[](Bytes key) const {
        static const Node absent;
        for (std::size_t i = 0; i + 1 < items.size(); i += 2)
            if (items[i].text == key) return items[i + 1];
        return absent;
    }
};

Bytes take(Bytes& rest, std::uint64_t size) {
    const Bytes taken = slice(rest, 0, size);
    rest.remove_prefix(size);
    return taken;
}

std::uint64_t take_big_endian(Bytes& rest, std::size_t size) {
    std::uint64_t value = 0;
    for (const char byte : take(rest, size)) value = value << 8 | static_cast<unsigned char>(byte);
    return value;
}

Node take_node(Bytes& rest) {
    Node node;
    const std::uint64_t tag = take_big_endian(rest, 1);
    // Each family of tags counts up through widths that double.
    const auto sized = [&](std::uint64_t first_tag, std::size_t first_width) {
        return take_big_endian(rest, first_width << (tag - first_tag));
    };
    std::uint64_t children = 0;
    if (tag < 0x80 || tag >= 0xe0) node.number = tag;
    else if (tag < 0x90) children = 2 * (tag - 0x80);
    else if (tag < 0xa0) children = tag - 0x90;
    else if (tag < 0xc0) node.text = take(rest, tag - 0xa0);
    else if (tag <= 0xc3) node.number = tag == 0xc3;
    else if (tag >= 0xcc && tag <= 0xcf) node.number = sized(0xcc, 1);
    else if (tag >= 0xd0 && tag <= 0xd3) node.number = sized(0xd0, 1);
    else if (tag >= 0xd9 && tag <= 0xdb) node.text = take(rest, sized(0xd9, 1));
    else if (tag == 0xdc || tag == 0xdd) children = sized(0xdc, 2);
    else if (tag == 0xde || tag == 0xdf) children = 2 * sized(0xde, 2);
    else fail("the metadata has the unexpected MessagePack tag " + std::to_string(tag));
    while (children-- > 0) node.items.push_back(take_node(rest));
    return node;
}

struct Elf {
    Bytes bytes;
    std::vector<Elf64_Shdr> sections;

    explicit Elf(Bytes file) : bytes(file) {
        const auto header = read_at<Elf64_Ehdr>(bytes, 0);
        if (!bytes.starts_with(ELFMAG) || header.e_machine != EM_AMDGPU || header.e_type != ET_DYN)
            fail("the code object is not a linked AMDGPU ELF file");
        for (std::size_t i = 0; i < header.e_shnum; ++i)
            sections.push_back(read_at<Elf64_Shdr>(bytes, header.e_shoff + i * header.e_shentsize));
    }

    const Elf64_Shdr& section(std::size_t index) const {
        if (index >= sections.size()) fail("the code object refers to a section that it lacks");
        return sections[index];
    }

    Bytes contents(const Elf64_Shdr& header) const { return slice(bytes, header.sh_offset, header.sh_size); }
};

std::map<Bytes, Elf64_Sym> defined_symbols(const Elf& elf) {
    std::map<Bytes, Elf64_Sym> symbols;
    for (const Elf64_Shdr& table : elf.sections) {
        if (table.sh_type != SHT_DYNSYM) continue;
        const Bytes names = elf.contents(elf.section(table.sh_link));
        for (std::size_t offset = sizeof(Elf64_Sym); offset < table.sh_size; offset += sizeof(Elf64_Sym)) {
            const auto symbol = read_at<Elf64_Sym>(elf.contents(table), offset);
            const Bytes tail = slice(names, symbol.st_name, names.size() - symbol.st_name);
            if (symbol.st_shndx != SHN_UNDEF) symbols[tail.substr(0, tail.find('\0'))] = symbol;
        }
    }
    return symbols;
}

std::vector<Node> metadata_notes(const Elf& elf) {
    constexpr Elf64_Word amdgpu_metadata = 32;
    std::vector<Node> notes;
    for (const Elf64_Shdr& section : elf.sections) {
        if (section.sh_type != SHT_NOTE) continue;
        for (Bytes rest = elf.contents(section); !rest.empty();) {
            const auto take_padded = [&rest](std::uint64_t size) { return take(rest, (size + 3) / 4 * 4); };
            const auto header = read_at<Elf64_Nhdr>(take(rest, sizeof(Elf64_Nhdr)), 0);
            const Bytes owner = take_padded(header.n_namesz);
            Bytes body = take_padded(header.n_descsz);
            if (header.n_type == amdgpu_metadata && owner.starts_with("AMDGPU")) notes.push_back(take_node(body));
        }
    }
    if (notes.empty()) fail("the code object has no metadata note");
    return notes;
}

Kernel kernel_from(const Node& entry) {
    Kernel kernel{std::string(entry[".name"].text), {}, entry[".group_segment_fixed_size"].number,
                  entry[".max_flat_workgroup_size"].number, entry[".vgpr_count"].number};
    for (const Node& argument : entry[".args"].items)
        if (!argument[".value_kind"].text.starts_with("hidden_"))
            kernel.explicit_arguments.push_back({argument[".offset"].number, argument[".size"].number});
    return kernel;
}

Variable variable_from(const Elf& elf, const Elf64_Sym& symbol) {
    const Elf64_Shdr& home = elf.section(symbol.st_shndx);
    if (home.sh_type == SHT_NOBITS) return {symbol.st_size, ""};
    return {symbol.st_size, std::string(slice(elf.contents(home), symbol.st_value - home.sh_addr, symbol.st_size))};
}

} // namespace

CodeObject parse_code_object(Bytes bytes) {
    const Elf elf(bytes);
    const std::map<Bytes, Elf64_Sym> symbols = defined_symbols(elf);
    CodeObject code;
    for (const Node& note : metadata_notes(elf)) {
        const Bytes triple = note["amdhsa.target"].text;
        if (const std::size_t start = triple.find("gfx"); start != Bytes::npos) code.target = triple.substr(start);
        for (const Node& entry : note["amdhsa.kernels"].items) {
            const Kernel kernel = kernel_from(entry);
            if (!symbols.contains(entry[".symbol"].text))
                fail("the metadata lists the kernel " + kernel.name + ", but its descriptor is missing");
            code.kernels[kernel.name] = kernel;
        }
    }
    for (const auto& [name, symbol] : symbols)
        if (ELF64_ST_TYPE(symbol.st_info) == STT_OBJECT && symbol.st_shndx < SHN_LORESERVE && !name.ends_with(".kd"))
            code.variables[std::string(name)] = variable_from(elf, symbol);
    return code;
}

} // namespace standin
