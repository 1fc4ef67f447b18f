//! The build as a trace in Chrome's JSON format, which Perfetto opens.

use engine::record::Record;
use serde_json::json;

pub fn json(record: &Record) -> String {
    let microseconds = |seconds: f64| (seconds * 1e6) as u64;
    let mut events =
        vec![json!({ "ph": "M", "pid": 1, "name": "process_name", "args": { "name": "wavekiln" } })];
    // Slices of one thread may not overlap.
    let mut ends = Vec::new();
    for (lane, step) in super::in_lanes(record) {
        ends.resize(ends.len().max(lane + 1), 0);
        let start = microseconds(step.start).max(ends[lane]);
        ends[lane] = microseconds(step.start + step.usage.seconds).max(start);
        let args = json!({ "unit": step.goal, "cpu_seconds": step.usage.cpu_seconds, "peak_bytes": step.usage.memory });
        events.push(json!({
            "ph": "X", "pid": 1, "tid": lane + 1, "name": step.label, "ts": start, "dur": ends[lane] - start, "args": args,
        }));
    }
    events.extend(record.memory.iter().map(|&(seconds, bytes)| {
        json!({ "ph": "C", "pid": 1, "name": "memory", "ts": microseconds(seconds), "args": { "bytes": bytes } })
    }));
    json!({ "traceEvents": events, "displayTimeUnit": "ms" }).to_string()
}
