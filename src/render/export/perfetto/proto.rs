//! The part of Perfetto's trace format that we write. Names and numbers are those of its schema.

use prost::Message;

/// A file is one of these, and so is any number of them in a row.
#[derive(Message)]
pub struct Trace {
    #[prost(message, optional, tag = "1")]
    pub packet: Option<TracePacket>,
}

#[derive(Message)]
pub struct TracePacket {
    #[prost(uint64, optional, tag = "8")]
    pub timestamp: Option<u64>,
    #[prost(uint32, tag = "10")]
    pub trusted_packet_sequence_id: u32,
    #[prost(message, optional, tag = "11")]
    pub track_event: Option<TrackEvent>,
    #[prost(message, optional, tag = "60")]
    pub track_descriptor: Option<TrackDescriptor>,
}

#[derive(Message)]
pub struct TrackEvent {
    #[prost(message, repeated, tag = "4")]
    pub debug_annotations: Vec<DebugAnnotation>,
    #[prost(int32, tag = "9")]
    pub r#type: i32,
    #[prost(uint64, tag = "11")]
    pub track_uuid: u64,
    #[prost(string, repeated, tag = "22")]
    pub categories: Vec<String>,
    #[prost(string, optional, tag = "23")]
    pub name: Option<String>,
}

pub const TYPE_SLICE_BEGIN: i32 = 1;
pub const TYPE_SLICE_END: i32 = 2;
pub const TYPE_INSTANT: i32 = 3;

#[derive(Message)]
pub struct DebugAnnotation {
    #[prost(uint64, optional, tag = "3")]
    pub uint_value: Option<u64>,
    #[prost(string, optional, tag = "6")]
    pub string_value: Option<String>,
    #[prost(string, tag = "10")]
    pub name: String,
}

#[derive(Message)]
pub struct TrackDescriptor {
    #[prost(uint64, tag = "1")]
    pub uuid: u64,
    #[prost(string, optional, tag = "2")]
    pub name: Option<String>,
    #[prost(message, optional, tag = "3")]
    pub process: Option<ProcessDescriptor>,
    #[prost(message, optional, tag = "4")]
    pub thread: Option<ThreadDescriptor>,
}

#[derive(Message)]
pub struct ProcessDescriptor {
    #[prost(int32, required, tag = "1")]
    pub pid: i32,
    #[prost(string, optional, tag = "6")]
    pub process_name: Option<String>,
}

#[derive(Message)]
pub struct ThreadDescriptor {
    #[prost(int32, required, tag = "1")]
    pub pid: i32,
    #[prost(int64, required, tag = "2")]
    pub tid: i64,
    #[prost(string, optional, tag = "5")]
    pub thread_name: Option<String>,
}
