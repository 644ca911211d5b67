#include "rescale.h"

#if $vector_store && defined(MIR_HELIUM)
/* Adds the bias to the sums of four channels, and stores their results. */
KERNEL void store_vector_$variant($y *y, int32x4_t sums, const int32_t *bias, const struct scaling *s, int32_t channel) {
    sums = vaddq_s32(sums, vldrwq_s32(bias + channel));
#if $nearest
#if $per_channel
    const uint32x4x2_t factors = vld2q_u32((const uint32_t *)s->multipliers + 2 * channel);
#else
    const uint32_t *factor = s->multipliers;
    const uint32x4x2_t factors = {{vdupq_n_u32(factor[0]), vdupq_n_u32(factor[1])}};
#endif
    const int32x4_t places = vreinterpretq_s32_u32(vsubq_u32(vdupq_n_u32(53), vandq_u32(factors.val[1], vdupq_n_u32(0xff))));
    const int32x4_t product = vqrdmulhq_s32(vqshlq_s32(sums, places), vreinterpretq_s32_u32(vshrq_n_u32(factors.val[0], 1)));
    const int32x4_t fine = vaddq_n_s32(vshrq_n_s32(product, 1), (1 << 19) + 2), steps = vshrq_n_s32(fine, 20);
    if (vminvq_s32(1, vandq_s32(fine, vdupq_n_s32(0xffffc))) == 0) { /* as in rescale_nearest */
        int32_t each[4];
        vstrwq_s32(each, sums);
        for (int32_t lane = 0; lane < 4; lane++) y[channel + lane] = (int8_t)rescale_exact(each[lane], s, $per_channel * (channel + lane));
        return;
    }
#else
#if $per_channel
    const int32x4_t multipliers = vldrwq_s32((const int32_t *)s->multipliers + channel);
    const int32x4_t shifts = vmvnq_s32(vldrbq_s32(s->shifts + channel));
#else
    const int32x4_t multipliers = vdupq_n_s32(multiplier_at(s, 0)), shifts = vdupq_n_s32(~s->shifts[0]);
#endif
    const int32x4_t product = vqrdmulhq_s32(sums, multipliers);
    const int32x4_t steps = vrshlq_s32(vaddq_s32(product, vshrq_n_s32(product, 31)), shifts);
#endif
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
