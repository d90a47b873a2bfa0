#pragma once

#include <cuda_runtime_api.h>

#include <atomic>

// What a test can see and do of the device `mocked:N`, through ctypes.

#pragma GCC visibility push(default)
extern "C" {

inline std::atomic<int> mock_driver_version = CUDART_VERSION;
inline std::atomic<int> mock_gpus = 2;
// At 0, one call fails, and does no lasting harm. It counts those that can.
inline std::atomic<int> mock_calls_until_error = -1;
inline std::atomic<int> mock_kernels_fault = 0;  // After one has, all calls fail for as long as this is set.
inline std::atomic<int> mock_invalidates_captures = 0;

inline std::atomic<int> mock_heuristic_status = 0;    // cuBLASLt's.
inline std::atomic<int> mock_product_epilogues = -1;  // The bits of those that it finds an algorithm for.
inline std::atomic<int> mock_convolution_algorithms = -1;  // A bit for each that cuDNN supports.
inline std::atomic<int> mock_convolution_refusal = 3002;   // Its status for the others: that of a shape.
inline std::atomic<int> mock_ranks_convolutions = 1;
inline std::atomic<int> mock_workspace_bytes = 1000;  // For an algorithm that needs any.

inline std::atomic<int> mock_misuses = 0;  // Each is described on stderr.
inline std::atomic<int> mock_held = 0;     // Handles and blocks of memory.
inline std::atomic<int> mock_waits = 0, mock_graph_launches = 0;
inline std::atomic<int> mock_products = 0, mock_convolutions = 0;  // That have been computed.

// The calling thread's, as a host program would choose it. -1 is none.
int mock_exchange_gpu(int number);
}
#pragma GCC visibility pop
