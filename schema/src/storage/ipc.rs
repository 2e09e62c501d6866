//! Arrays as bytes: an Arrow IPC stream of one batch, compressed with LZ4.

use arrow::array::{ArrayRef, RecordBatch};
use arrow::error::ArrowError;
use arrow_ipc::CompressionType;
use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::{IpcWriteOptions, StreamWriter};

pub fn encode(columns: impl IntoIterator<Item = ArrayRef>) -> Result<Vec<u8>, ArrowError> {
    let batch = RecordBatch::try_from_iter(columns.into_iter().map(|column| ("", column)))?;
    let options = IpcWriteOptions::default().try_with_compression(Some(CompressionType::LZ4_FRAME))?;
    let mut writer = StreamWriter::try_new_with_options(Vec::new(), batch.schema_ref(), options)?;
    writer.write(&batch)?;
    writer.into_inner()
}

pub fn decode(bytes: &[u8]) -> Result<Vec<ArrayRef>, ArrowError> {
    let batch = StreamReader::try_new(bytes, None)?.next();
    Ok(batch.ok_or_else(|| ArrowError::IpcError("a record holds no batch".to_owned()))??.columns().to_vec())
}
