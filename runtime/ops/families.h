#pragma once

#include "cuelight/runtime/ops/rule.h"

namespace cuelight {

// Each family is a folder, and has a folder of the same name in devices/cpu/kernels/. A file of rules ends
// in one function that adds them, named after the file. Only a new file needs a change here: it is
// declared with its family, and listed below.
using AddRules = void(Rules& rules);

AddRules add_control_rules;
AddRules add_conv_rules, add_conv_transpose_rules, add_deform_conv_rules;
AddRules add_elementwise_rules;
AddRules add_grid_sample_rules, add_preprocess_rules, add_resize_rules, add_roi_rules;
AddRules add_gather_scatter_rules, add_non_max_suppression_rules, add_non_zero_compress_rules,
    add_one_hot_rules, add_top_k_rules, add_unique_rules;
AddRules add_determinant_rules, add_einsum_rules, add_matmul_rules;
AddRules add_reshape_rules, add_shape_rules, add_slice_concat_pad_rules, add_transpose_rules, add_trilu_rules;
AddRules add_batch_group_norm_rules, add_lrn_rules, add_softmax_layer_norm_rules;
AddRules add_max_unpool_rules, add_pooling_rules;
AddRules add_matmul_conv_rules, add_quantize_linear_rules;
AddRules add_random_rules;
AddRules add_recurrent_rules;
AddRules add_cumulative_rules, add_loss_rules, add_reduce_rules;
AddRules add_dft_rules, add_windows_rules;
AddRules add_attention_rules, add_causal_convolution_rules, add_linear_attention_rules, add_rotary_rules;
AddRules add_attention_layers_rules, add_embed_skip_norm_rules, add_fused_layers_rules, add_qlinear_rules,
    add_dynamic_quantized_rules, add_block_quantized_rules;
AddRules add_tree_ensemble_rules, add_linear_svm_rules, add_feature_scaling_rules, add_encoders_rules;
AddRules add_string_functions_rules, add_text_features_rules;
AddRules add_experimental_rules;

// clang-format off
inline constexpr AddRules* kRuleFiles[] = {
    add_control_rules,
    add_conv_rules, add_conv_transpose_rules, add_deform_conv_rules,
    add_elementwise_rules,
    add_grid_sample_rules, add_preprocess_rules, add_resize_rules, add_roi_rules,
    add_gather_scatter_rules, add_non_max_suppression_rules, add_non_zero_compress_rules, add_one_hot_rules,
        add_top_k_rules, add_unique_rules,
    add_determinant_rules, add_einsum_rules, add_matmul_rules,
    add_reshape_rules, add_shape_rules, add_slice_concat_pad_rules, add_transpose_rules, add_trilu_rules,
    add_batch_group_norm_rules, add_lrn_rules, add_softmax_layer_norm_rules,
    add_max_unpool_rules, add_pooling_rules,
    add_matmul_conv_rules, add_quantize_linear_rules,
    add_random_rules,
    add_recurrent_rules,
    add_cumulative_rules, add_loss_rules, add_reduce_rules,
    add_dft_rules, add_windows_rules,
    add_attention_rules, add_causal_convolution_rules, add_linear_attention_rules, add_rotary_rules,
    add_attention_layers_rules, add_embed_skip_norm_rules, add_fused_layers_rules,
        add_qlinear_rules, add_dynamic_quantized_rules, add_block_quantized_rules,
    add_tree_ensemble_rules, add_linear_svm_rules, add_feature_scaling_rules, add_encoders_rules,
    add_string_functions_rules, add_text_features_rules,
    add_experimental_rules,
};
// clang-format on

using enum AttributeKind;  // Nearly every rule names some.

}  // namespace cuelight
