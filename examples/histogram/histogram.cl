// Counts values into {{ bins }} bins. Waves take turns among {{ copies }} private copies, so that they contend less.
__attribute__((reqd_work_group_size(256, 1, 1)))
kernel void {{ name }}(global const uint* values, ulong count, global uint* totals) {
    local uint counts[{{ copies * bins }}];
    const uint thread = get_local_id(0);
    for (uint i = thread; i < {{ copies * bins }}; i += 256) counts[i] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);

    local uint* own = counts + thread / {{ wave_size }} % {{ copies }} * {{ bins }};
    for (ulong i = get_global_id(0); i < count; i += get_global_size(0)) atomic_inc(own + values[i] % {{ bins }});
    barrier(CLK_LOCAL_MEM_FENCE);

    for (uint i = thread; i < {{ copies * bins }}; i += 256) atomic_add(totals + i % {{ bins }}, counts[i]);
}
