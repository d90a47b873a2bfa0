#pragma once

#include "cuelight/devices/cpu/kernel.h"

namespace cuelight::cpu {

// Each family is a folder, and has a folder of the same name in runtime/ops/. A file of kernels ends
// in one function that adds them, named after the file. Only a new file needs a change here.
using AddKernels = void(Kernels& kernels);

AddKernels add_conv_kernels, add_conv_transpose_kernels, add_deform_conv_kernels;
inline void add_convolution_family(Kernels& kernels) {
  add_conv_kernels(kernels);
  add_conv_transpose_kernels(kernels);
  add_deform_conv_kernels(kernels);
}

AddKernels add_activation_kernels, add_binary_kernels, add_transcendental_kernels, add_unary_kernels;
inline void add_elementwise_family(Kernels& kernels) {
  add_activation_kernels(kernels);
  add_binary_kernels(kernels);
  add_transcendental_kernels(kernels);
  add_unary_kernels(kernels);
}

AddKernels add_grid_sample_kernels, add_preprocess_kernels, add_resize_kernels, add_roi_kernels;
inline void add_image_family(Kernels& kernels) {
  add_grid_sample_kernels(kernels);
  add_preprocess_kernels(kernels);
  add_resize_kernels(kernels);
  add_roi_kernels(kernels);
}

AddKernels add_gather_kernels, add_one_hot_kernels, add_scatter_kernels, add_top_k_kernels;
inline void add_indexing_family(Kernels& kernels) {
  add_gather_kernels(kernels);
  add_one_hot_kernels(kernels);
  add_scatter_kernels(kernels);
  add_top_k_kernels(kernels);
}

AddKernels add_determinant_kernels, add_einsum_kernels, add_matmul_kernels;
inline void add_matrix_family(Kernels& kernels) {
  add_determinant_kernels(kernels);
  add_einsum_kernels(kernels);
  add_matmul_kernels(kernels);
}

AddKernels add_shape_kernels, add_slice_concat_pad_kernels, add_transpose_kernels, add_trilu_kernels;
inline void add_movement_family(Kernels& kernels) {
  add_shape_kernels(kernels);
  add_slice_concat_pad_kernels(kernels);
  add_transpose_kernels(kernels);
  add_trilu_kernels(kernels);
}

AddKernels add_batch_group_norm_kernels, add_channel_affine_kernels, add_lrn_kernels,
    add_softmax_layer_norm_kernels;
inline void add_normalization_family(Kernels& kernels) {
  add_batch_group_norm_kernels(kernels);
  add_channel_affine_kernels(kernels);
  add_lrn_kernels(kernels);
  add_softmax_layer_norm_kernels(kernels);
}

AddKernels add_max_unpool_kernels, add_pooling_kernels;
inline void add_pooling_family(Kernels& kernels) {
  add_max_unpool_kernels(kernels);
  add_pooling_kernels(kernels);
}

AddKernels add_matmul_conv_kernels, add_quantize_linear_kernels;
inline void add_quantized_family(Kernels& kernels) {
  add_matmul_conv_kernels(kernels);
  add_quantize_linear_kernels(kernels);
}

AddKernels add_random_kernels;
inline void add_random_family(Kernels& kernels) { add_random_kernels(kernels); }

AddKernels add_recurrent_kernels;
inline void add_recurrent_family(Kernels& kernels) { add_recurrent_kernels(kernels); }

AddKernels add_cumulative_kernels, add_loss_kernels, add_reduce_kernels;
inline void add_reduction_family(Kernels& kernels) {
  add_cumulative_kernels(kernels);
  add_loss_kernels(kernels);
  add_reduce_kernels(kernels);
}

AddKernels add_dft_kernels, add_windows_kernels;
inline void add_signal_family(Kernels& kernels) {
  add_dft_kernels(kernels);
  add_windows_kernels(kernels);
}

AddKernels add_attention_kernels, add_causal_convolution_kernels, add_fused_attention_kernels,
    add_linear_attention_kernels, add_rotary_kernels;
inline void add_transformer_family(Kernels& kernels) {
  add_attention_kernels(kernels);
  add_causal_convolution_kernels(kernels);
  add_fused_attention_kernels(kernels);
  add_linear_attention_kernels(kernels);
  add_rotary_kernels(kernels);
}

}  // namespace cuelight::cpu
