#include "rescale.h"

#if $vector_store && defined(MIR_HELIUM)
/* Adds the bias to the sums of four channels, and stores their results. */
KERNEL void store_vector_$variant($y *y, int32x4_t sums, const int32_t *bias, const struct scaling *s, int32_t channel) {
#if $per_channel
    const int32x4_t multipliers = vldrwq_s32((const int32_t *)s->multipliers + channel);
    const int32x4_t shifts = vmvnq_s32(vldrbq_s32(s->shifts + channel));
#else
    const int32x4_t multipliers = vdupq_n_s32(multiplier_at(s, 0)), shifts = vdupq_n_s32(~s->shifts[0]);
#endif
    const int32x4_t product = vqrdmulhq_s32(vaddq_s32(sums, vldrwq_s32(bias + channel)), multipliers);
    const int32x4_t steps = vrshlq_s32(vaddq_s32(product, vshrq_n_s32(product, 31)), shifts);
#if $plain
    vstrwq_s32(y + channel, steps);
#else
    const int32x4_t result = vaddq_s32(steps, vdupq_n_s32(s->zero_point));
    vstrbq_s32(y + channel, vminq_s32(vmaxq_s32(result, vdupq_n_s32(s->low)), vdupq_n_s32(s->high)));
#endif
}
#endif

/* Adds the bias to the sums of four channels, and stores their results. */
KERNEL void store4_$variant($y *y, const $sum *sums, const $sum *bias, const struct scaling *s, int32_t channel) {
#if $vector_store && defined(MIR_HELIUM)
    store_vector_$variant(y, vldrwq_s32(sums), bias, s, channel);
#else
    EACH_LANE for (int32_t lane = 0; lane < 4; lane++)
        y[channel + lane] = ($y)rescale_$rescale(sums[lane] + bias[channel + lane], s, $per_channel * (channel + lane));
#endif
}
