#pragma once

#include "cuelight/runtime/ops/rule.h"

namespace cuelight {

// Each family is a folder, and has a folder of the same name in devices/cpu/kernels/. A file of rules ends
// in one function that adds them, named after the file. Only a new file needs a change here.
using AddRules = void(Rules& rules);

AddRules add_control_rules;
inline void add_control_family(Rules& rules) { add_control_rules(rules); }

AddRules add_conv_rules, add_conv_transpose_rules, add_deform_conv_rules;
inline void add_convolution_family(Rules& rules) {
  add_conv_rules(rules);
  add_conv_transpose_rules(rules);
  add_deform_conv_rules(rules);
}

AddRules add_activation_rules, add_elementwise_rules;
inline void add_elementwise_family(Rules& rules) {
  add_activation_rules(rules);
  add_elementwise_rules(rules);
}

AddRules add_grid_sample_rules, add_preprocess_rules, add_resize_rules, add_roi_rules;
inline void add_image_family(Rules& rules) {
  add_grid_sample_rules(rules);
  add_preprocess_rules(rules);
  add_resize_rules(rules);
  add_roi_rules(rules);
}

AddRules add_gather_scatter_rules, add_non_max_suppression_rules, add_non_zero_compress_rules,
    add_one_hot_rules, add_top_k_rules, add_unique_rules;
inline void add_indexing_family(Rules& rules) {
  add_gather_scatter_rules(rules);
  add_non_max_suppression_rules(rules);
  add_non_zero_compress_rules(rules);
  add_one_hot_rules(rules);
  add_top_k_rules(rules);
  add_unique_rules(rules);
}

AddRules add_determinant_rules, add_einsum_rules, add_matmul_rules;
inline void add_matrix_family(Rules& rules) {
  add_determinant_rules(rules);
  add_einsum_rules(rules);
  add_matmul_rules(rules);
}

AddRules add_reshape_rules, add_shape_rules, add_slice_concat_pad_rules, add_transpose_rules, add_trilu_rules;
inline void add_movement_family(Rules& rules) {
  add_reshape_rules(rules);
  add_shape_rules(rules);
  add_slice_concat_pad_rules(rules);
  add_transpose_rules(rules);
  add_trilu_rules(rules);
}

AddRules add_batch_group_norm_rules, add_lrn_rules, add_softmax_layer_norm_rules;
inline void add_normalization_family(Rules& rules) {
  add_batch_group_norm_rules(rules);
  add_lrn_rules(rules);
  add_softmax_layer_norm_rules(rules);
}

AddRules add_max_unpool_rules, add_pooling_rules;
inline void add_pooling_family(Rules& rules) {
  add_max_unpool_rules(rules);
  add_pooling_rules(rules);
}

AddRules add_matmul_conv_rules, add_quantize_linear_rules;
inline void add_quantized_family(Rules& rules) {
  add_matmul_conv_rules(rules);
  add_quantize_linear_rules(rules);
}

AddRules add_random_rules;
inline void add_random_family(Rules& rules) { add_random_rules(rules); }

AddRules add_recurrent_rules;
inline void add_recurrent_family(Rules& rules) { add_recurrent_rules(rules); }

AddRules add_cumulative_rules, add_loss_rules, add_reduce_rules;
inline void add_reduction_family(Rules& rules) {
  add_cumulative_rules(rules);
  add_loss_rules(rules);
  add_reduce_rules(rules);
}

AddRules add_dft_rules, add_windows_rules;
inline void add_signal_family(Rules& rules) {
  add_dft_rules(rules);
  add_windows_rules(rules);
}

AddRules add_attention_rules, add_causal_convolution_rules, add_linear_attention_rules, add_rotary_rules;
inline void add_transformer_family(Rules& rules) {
  add_attention_rules(rules);
  add_causal_convolution_rules(rules);
  add_linear_attention_rules(rules);
  add_rotary_rules(rules);
}

}  // namespace cuelight
