//! Parameter-server kernels and the reference executor.
