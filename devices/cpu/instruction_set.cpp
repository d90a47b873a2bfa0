#include "cuelight/devices/cpu/instruction_set.h"

#include <fmt/ranges.h>
#include <hwy/targets.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#if HWY_ARCH_X86
#include <cpuid.h>
#elif HWY_ARCH_ARM_A64
#include <sys/auxv.h>
#endif

namespace cuelight::cpu {
namespace {

struct InstructionSet {
  std::string_view name;
  int64_t target;  // Highway's. A better one has a lower bit.
  Extensions allowed;
};

#if HWY_ARCH_X86
constexpr std::array<InstructionSet, 7> kInstructionSets = {{
    {"baseline", HWY_STATIC_TARGET},
    {"sse4", HWY_SSE4},
    {"avx2", HWY_AVX2},
    {"avx_vnni", HWY_AVX2, {.byte_dots = true}},
    {"avx512", HWY_AVX3, {.byte_dots = true}},
    {"avx512_vnni", HWY_AVX3, {.byte_dots_512 = true, .byte_dots = true}},
    {"avx512_bf16", HWY_AVX3, {.byte_dots_512 = true, .byte_dots = true, .pair_dots = true}},
}};

// Highway checks that the system saves the registers.
Extensions detect_extensions() {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  Extensions found;
  found.byte_dots_512 = __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && (ecx & bit_AVX512VNNI);
  if (eax < 1 || !__get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx)) return found;
  constexpr unsigned kAvxVnniBit = 1U << 4;
  found.byte_dots = eax & kAvxVnniBit;
  found.pair_dots = eax & bit_AVX512BF16;
  return found;
}
#elif HWY_ARCH_ARM_A64
constexpr std::array<InstructionSet, 2> kInstructionSets = {{
    {"neon", HWY_NEON},
    {"neon_dot", HWY_NEON, {.byte_dots = true}},
}};

Extensions detect_extensions() { return {.byte_dots = (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0}; }
#else
constexpr std::array<InstructionSet, 1> kInstructionSets = {{{"baseline", HWY_STATIC_TARGET}}};

Extensions detect_extensions() { return {}; }
#endif

Extensions& used_extensions() {
  static Extensions used = detect_extensions();
  return used;
}

// Each call of SupportedTargets() sets Highway's dispatch to the best target, whatever was disabled. So this
// is the only one.
int64_t uncapped_targets() {
  static const int64_t kTargets = hwy::SupportedTargets();
  return kTargets;
}

int64_t& disabled_targets() {
  static int64_t disabled = 0;
  return disabled;
}

}  // namespace

std::string_view vector_target() {
  const int64_t targets = (uncapped_targets() & ~disabled_targets() & HWY_TARGETS) | HWY_STATIC_TARGET;
  return hwy::TargetName(targets & -targets);
}

const Extensions& extensions() { return used_extensions(); }

std::vector<std::string_view> instruction_sets() {
  const Extensions present = detect_extensions();
  std::vector<std::string_view> names;
  int64_t previous = 0;
  for (const auto& [name, target, allowed] : kInstructionSets) {
    const bool has_extension = allowed.pair_dots       ? present.pair_dots
                               : allowed.byte_dots_512 ? present.byte_dots_512
                                                       : present.byte_dots;
    if ((target & (uncapped_targets() | HWY_STATIC_TARGET)) && (target != previous || has_extension))
      names.push_back(name);
    previous = target;
  }
  return names;
}

Status cap_instruction_set(std::string_view name) {
  const auto* cap = std::ranges::find(kInstructionSets, name, &InstructionSet::name);
  if (cap == kInstructionSets.end()) {
    std::vector<std::string_view> names;
    std::ranges::transform(kInstructionSets, std::back_inserter(names), &InstructionSet::name);
    return invalid("'{}' is not one of {}", name, fmt::join(names, ", "));
  }
  disabled_targets() = uncapped_targets() & (cap->target - 1);
  hwy::DisableTargets(disabled_targets());
  // Left to the first kernel, this would pass through the best target while other threads dispatch.
  hwy::GetChosenTarget().Update(uncapped_targets() & ~disabled_targets());
  const Extensions present = detect_extensions();
  used_extensions() = {present.byte_dots_512 && cap->allowed.byte_dots_512,
                       present.byte_dots && cap->allowed.byte_dots,
                       present.pair_dots && cap->allowed.pair_dots};
  return {};
}

Status cap_as_environment_says() {
  static const Status kCapped = [] {
    const char* name = std::getenv("CUELIGHT_MAX_ISA");
    const Status capped = name && *name != '\0' ? cap_instruction_set(name) : Status();
    return capped ? capped : within("CUELIGHT_MAX_ISA", capped.error());
  }();
  return kCapped;
}

}  // namespace cuelight::cpu
