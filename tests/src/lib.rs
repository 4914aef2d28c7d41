//! The harness of the black-box suites: real servers, a faulty proxy and child processes.
