//! We write Perfetto's fields by number. Its own schema must know each, and by the name that we mean.

use std::process::Command;

use crate::harness::{commtrace, repository, run, scratch, standin::tools};

const LIST_FIELDS: &str = "
import gzip, sys
from google.protobuf.unknown_fields import UnknownFieldSet
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace

def fields(message):
    owner = message.DESCRIPTOR.name
    yield from (f'{owner}.{unknown.field_number}' for unknown in UnknownFieldSet(message))
    for field, value in message.ListFields():
        yield f'{owner}.{field.name}'
        if field.message_type:
            for part in value if field.is_repeated else [value]:
                yield from fields(part)

print(*sorted({name for file in sys.argv[1:] for name in fields(Trace.FromString(gzip.open(file).read()))}))";

const MEANT: [(&str, &str); 22] = [
    ("Callstack", "frame_ids iid"),
    ("Frame", "function_name_id iid mapping_id"),
    ("Mapping", "iid path_string_ids"),
    ("PerfSample", "callstack_iid pid tid"),
    ("Process", "cmdline pid"),
    ("ProcessTree", "processes"),
    ("Clock", "clock_id is_incremental timestamp"),
    ("ClockSnapshot", "clocks"),
    ("CounterDescriptor", "unit"),
    ("DebugAnnotation", "int_value name_iid pointer_value string_value_iid"),
    ("DebugAnnotationName", "iid name"),
    ("EventCategory", "iid name"),
    ("EventName", "iid name"),
    (
        "InternedData",
        "callstacks frames function_names mapping_paths mappings debug_annotation_names debug_annotation_string_values event_categories event_names source_locations",
    ),
    ("InternedString", "iid str"),
    ("SourceLocation", "file_name function_name iid line_number"),
    ("Trace", "packet"),
    ("TrackDescriptor", "child_ordering counter name parent_uuid sibling_order_rank uuid"),
    (
        "TrackEvent",
        "category_iids counter_value debug_annotations flow_ids name_iid source_location_iid terminating_flow_ids track_uuid type",
    ),
    ("TrackEventDefaults", "track_uuid"),
    (
        "TracePacket",
        "clock_snapshot perf_sample process_tree interned_data sequence_flags timestamp timestamp_clock_id trace_packet_defaults track_descriptor track_event trusted_packet_sequence_id",
    ),
    ("TracePacketDefaults", "timestamp_clock_id track_event_defaults"),
];

#[test]
fn every_field_is_the_one_that_we_mean() {
    let dir = scratch();
    let files = ["version-1", "version-1-ucx", "version-1-gpu", "version-2-samples"].map(|name| {
        run(Command::new("cp").arg("-r").arg(repository().join("tests/fixtures").join(name)).arg(dir.path()))
            .succeeded();
        let file = format!("{name}.pftrace");
        run(commtrace().args(["export", name, "--format", "perfetto", "-o", &file]).current_dir(dir.path()))
            .succeeded();
        dir.path().join(file)
    });
    let found = run(Command::new(tools().join("python/bin/python")).args(["-c", LIST_FIELDS]).args(files)).succeeded();
    let mut meant: Vec<_> =
        MEANT.iter().flat_map(|(owner, names)| names.split(' ').map(move |name| format!("{owner}.{name}"))).collect();
    meant.sort();
    assert_eq!(found.stdout.split_whitespace().collect::<Vec<_>>(), meant);
}
