/* Preloaded, it gives every thread more static thread-local storage than the service thread has stack. */
__attribute__((tls_model("initial-exec"))) _Thread_local char large_tls[4 << 20];
