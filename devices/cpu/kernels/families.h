#pragma once

#include "cuelight/devices/cpu/kernel.h"

namespace cuelight::cpu {

// Each family is a folder, and has a folder of the same name in runtime/ops/. A file of kernels ends
// in one function that adds them, named after the file. Only a new file needs a change here: it is
// declared with its family, and listed below.
using AddKernels = void(Kernels& kernels);

AddKernels add_conv_kernels, add_conv_transpose_kernels, add_deform_conv_kernels;
AddKernels add_activation_kernels, add_binary_kernels, add_transcendental_kernels, add_unary_kernels;
AddKernels add_grid_sample_kernels, add_preprocess_kernels, add_resize_kernels, add_roi_kernels;
AddKernels add_gather_kernels, add_one_hot_kernels, add_scatter_kernels, add_top_k_kernels;
AddKernels add_determinant_kernels, add_einsum_kernels, add_matmul_kernels;
AddKernels add_shape_kernels, add_share_kernels, add_slice_concat_pad_kernels, add_transpose_kernels,
    add_trilu_kernels;
AddKernels add_batch_group_norm_kernels, add_channel_affine_kernels, add_lrn_kernels,
    add_softmax_layer_norm_kernels;
AddKernels add_max_unpool_kernels, add_pooling_kernels;
AddKernels add_matmul_conv_kernels, add_quantize_linear_kernels;
AddKernels add_random_kernels;
AddKernels add_recurrent_kernels;
AddKernels add_cumulative_kernels, add_loss_kernels, add_reduce_kernels;
AddKernels add_dft_kernels, add_windows_kernels;
AddKernels add_attention_kernels, add_causal_convolution_kernels, add_fused_attention_kernels,
    add_linear_attention_kernels, add_rotary_kernels;
AddKernels add_attention_layers_kernels, add_embed_skip_norm_kernels, add_qlinear_kernels,
    add_block_quantized_kernels;
AddKernels add_tree_ensemble_kernels, add_linear_svm_kernels, add_feature_scaling_kernels;

// clang-format off
inline constexpr AddKernels* kKernelFiles[] = {
    add_conv_kernels, add_conv_transpose_kernels, add_deform_conv_kernels,
    add_activation_kernels, add_binary_kernels, add_transcendental_kernels, add_unary_kernels,
    add_grid_sample_kernels, add_preprocess_kernels, add_resize_kernels, add_roi_kernels,
    add_gather_kernels, add_one_hot_kernels, add_scatter_kernels, add_top_k_kernels,
    add_determinant_kernels, add_einsum_kernels, add_matmul_kernels,
    add_shape_kernels, add_share_kernels, add_slice_concat_pad_kernels, add_transpose_kernels,
    add_trilu_kernels,
    add_batch_group_norm_kernels, add_channel_affine_kernels, add_lrn_kernels, add_softmax_layer_norm_kernels,
    add_max_unpool_kernels, add_pooling_kernels,
    add_matmul_conv_kernels, add_quantize_linear_kernels,
    add_random_kernels,
    add_recurrent_kernels,
    add_cumulative_kernels, add_loss_kernels, add_reduce_kernels,
    add_dft_kernels, add_windows_kernels,
    add_attention_kernels, add_causal_convolution_kernels, add_fused_attention_kernels,
        add_linear_attention_kernels, add_rotary_kernels,
    add_attention_layers_kernels, add_embed_skip_norm_kernels, add_qlinear_kernels, add_block_quantized_kernels,
    add_tree_ensemble_kernels, add_linear_svm_kernels, add_feature_scaling_kernels,
};
// clang-format on

}  // namespace cuelight::cpu
