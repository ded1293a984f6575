//! Reads files with io_uring and O_DIRECT, and Arrow IPC columns through that.
