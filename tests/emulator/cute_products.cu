// Products whose fragments, descriptors, barriers and copies all come from CuTe.
// Every variant computes c (64 x 64) = a (64 x 64) times the transpose of b (64 x 64), with 128 threads.
#include <cute/tensor.hpp>
#include <cutlass/arch/barrier.h>
using namespace cute;

extern __shared__ __align__(1024) char pool[];
using Square = Shape<_64, _64>;
constexpr int COUNT = 64 * 64;
constexpr auto K = GMMA::Major::K;
constexpr auto MN = GMMA::Major::MN;

template <class T, class Atom>
__device__ auto stage(const float* source, char* place) {
  Tensor staged = make_tensor(make_smem_ptr(reinterpret_cast<T*>(place)), tile_to_shape(Atom{}, Square{}));
#pragma unroll 1
  for (int i = threadIdx.x; i < COUNT; i += 128) staged(i / 64, i % 64) = T(source[i]);
  return staged;
}

template <class Thread>
__device__ auto results(Thread thread, float* c) {
  return thread.partition_C(make_tensor(make_gmem_ptr(c), Square{}, LayoutRight{}));
}

template <class Op, class T, class Atom, bool A_IN_REGISTERS = false>
__device__ void by_warpgroup(const float* a, const float* b, float* c, int skew) {
  Tensor left = stage<T, Atom>(a, pool + skew);
  Tensor right = stage<T, Atom>(b, pool + skew + COUNT * sizeof(T));
  cutlass::arch::fence_view_async_shared();
  __syncthreads();
  auto mma = make_tiled_mma(Op{});
  auto thread = mma.get_slice(threadIdx.x);
  Tensor total = thread.make_fragment_C(results(thread, c));
  Tensor fragment = thread.partition_fragment_A(left);
  if constexpr (A_IN_REGISTERS) copy(thread.partition_A(left), fragment);
  clear(total);
  warpgroup_fence_operand(total);
  warpgroup_arrive();
  gemm(mma, fragment, thread.partition_fragment_B(right), total);
  warpgroup_commit_batch();
  warpgroup_wait<0>();
  warpgroup_fence_operand(total);
  copy(total, results(thread, c));
}

template <class Op, class T, class Atom, class LoadA, class LoadB, class Store>
__device__ void by_warps(const float* a, const float* b, float* c) {
  Tensor left = stage<T, Atom>(a, pool);
  Tensor right = stage<T, Atom>(b, pool + COUNT * sizeof(T));
  __syncthreads();
  auto mma = make_tiled_mma(Op{}, Layout<Shape<_2, _2>>{});
  auto thread = mma.get_slice(threadIdx.x);
  Tensor total = thread.make_fragment_C(results(thread, c));
  Tensor rows = thread.partition_fragment_A(left);
  Tensor columns = thread.partition_fragment_B(right);
  auto load_a = make_tiled_copy_A(Copy_Atom<LoadA, T>{}, mma);
  auto load_b = make_tiled_copy_B(Copy_Atom<LoadB, T>{}, mma);
  int t = threadIdx.x;
  copy(load_a, load_a.get_slice(t).partition_S(left), load_a.get_slice(t).retile_D(rows));
  copy(load_b, load_b.get_slice(t).partition_S(right), load_b.get_slice(t).retile_D(columns));
  clear(total);
  gemm(mma, rows, columns, total);

  Tensor narrow = make_tensor_like<half_t>(total);
  for (int i = 0; i < size(total); i++) narrow(i) = half_t(total(i));
  Tensor staged = make_tensor(make_smem_ptr(reinterpret_cast<half_t*>(pool)), Atom{});
  auto store = make_tiled_copy_C(Copy_Atom<Store, half_t>{}, mma);
  __syncthreads();
  copy(store, store.get_slice(t).retile_S(narrow), store.get_slice(t).partition_D(staged));
  __syncthreads();
  for (int i = t; i < COUNT; i += 128) c[i] = staged(i / 64, i % 64);
}

// a arrives by a bulk copy and b by cp.async, both through one mbarrier.
__device__ void by_asynchronous_copies(const float* a, const float* b, float* c) {
  using Barrier = cutlass::arch::ClusterTransactionBarrier;
  float *left = reinterpret_cast<float*>(pool), *right = left + COUNT;
  uint64_t* barrier = reinterpret_cast<uint64_t*>(right + COUNT);
  if (threadIdx.x == 0) Barrier::init(barrier, 129);
  cutlass::arch::fence_barrier_init();
  __syncthreads();
  if (threadIdx.x < 32 && elect_one_sync()) {
    Barrier::arrive_and_expect_tx(barrier, 4 * COUNT);
    SM90_BULK_COPY_G2S::copy(a, barrier, left, 4 * COUNT);
  }
  for (int i = threadIdx.x; i < COUNT; i += 128) SM80_CP_ASYNC_CACHEALWAYS<float>::copy(b[i], right[i]);
  cutlass::arch::cpasync_barrier_arrive_noinc(barrier);
  Barrier::wait(barrier, 0);
  for (int i = threadIdx.x; i < COUNT; i += 128) {
    float total = 0;
    for (int k = 0; k < 64; k++) total += left[i / 64 * 64 + k] * right[i % 64 * 64 + k];
    c[i] = total;
  }
}

extern "C" __global__ void product(const float* a, const float* b, float* c, int variant, int skew) {
  using namespace GMMA;
  using H = half_t;
  using B = bfloat16_t;
  using T = tfloat32_t;
  using HalfK = SM90_64x64x16_F32F16F16_SS<K, K>;
  using HalfMN = SM90_64x64x16_F32F16F16_SS<MN, MN>;
  using BrainK = SM90_64x32x16_F32BF16BF16_RS<K, K>;
  using BrainMN = SM90_64x32x16_F32BF16BF16_RS<K, MN>;
  using Single = SM90_64x64x8_F32TF32TF32_RS_TN<>;
  using RowMajor = Layout<Square, Stride<_64, _1>>;
  switch (variant) {
    case 0: return by_warpgroup<HalfK, H, Layout_K_INTER_Atom<H>>(a, b, c, skew);
    case 1: return by_warpgroup<HalfMN, H, Layout_MN_INTER_Atom<H>>(a, b, c, skew);
    case 2: return by_warpgroup<BrainK, B, Layout_K_INTER_Atom<B>, true>(a, b, c, skew);
    case 3: return by_warpgroup<BrainMN, B, Layout_MN_INTER_Atom<B>, true>(a, b, c, skew);
    case 4: return by_warpgroup<Single, T, Layout_K_INTER_Atom<T>, true>(a, b, c, skew);
    case 5: return by_warpgroup<HalfK, H, Layout_K_SW32_Atom<H>>(a, b, c, 0);
    case 6: return by_warpgroup<HalfMN, H, Layout_MN_SW32_Atom<H>>(a, b, c, 0);
    case 7: return by_warpgroup<HalfMN, H, Layout_MN_SW64_Atom<H>>(a, b, c, 0);
    case 8: return by_warps<SM80_16x8x8_F32F16F16F32_TN, H, RowMajor,
                            SM75_U32x2_LDSM_N, SM75_U32x1_LDSM_N, SM90_U32x2_STSM_N>(a, b, c);
    case 9: return by_warps<SM80_16x8x8_F32BF16BF16F32_TN, B, Layout<Square>,
                            SM75_U16x4_LDSM_T, SM75_U16x2_LDSM_T, SM90_U16x4_STSM_T>(a, b, c);
    case 10: return by_warps<SM80_16x8x4_F32TF32TF32F32_TN, T, RowMajor,
                            SM75_U32x2_LDSM_N, SM75_U32x1_LDSM_N, SM90_U32x2_STSM_N>(a, b, c);
    case 11: return by_asynchronous_copies(a, b, c);
  }
}
