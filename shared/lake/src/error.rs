use tidemark_core::Error;

pub fn moved_on() -> Error {
    Error::transient("the curated table moved on as it was being read")
}

pub fn explain(error: iceberg::Error) -> Error {
    Error::stopped(format!("the Iceberg metadata is not usable: {}", error.message())).private_detail(error)
}
