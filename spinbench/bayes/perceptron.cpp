// The summed loss of many perceptrons on the same rows, and its gradient. See perceptron.py.
//
// The compiler is given WIDTHS (of the inputs and of each layer), IS_TANH, HAS_CLASSES and BLOCK.
// A line holds one input or unit for a block of rows, so a vector's lanes are different rows.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <vector>

// A vector that is wider than the processor's registers is tens of times slower.
#if defined(__AVX512F__)
constexpr int LANES = 16, TALL = 8;
#elif defined(__AVX__)
constexpr int LANES = 8, TALL = 4;
#else
constexpr int LANES = 4, TALL = 4;
#endif
typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t Integers __attribute__((vector_size(4 * LANES)));
typedef float Line[BLOCK];

constexpr int WIDTH[] = {WIDTHS}, LAYERS = sizeof(WIDTH) / sizeof(int) - 1;
inline Vector& at(const float* numbers) { return *(Vector*)numbers; }

inline float total(Vector vector) {
  typedef float Four __attribute__((vector_size(16)));
  Four parts[LANES / 4];
  std::memcpy(parts, &vector, sizeof parts);
  for (int i = 1; i < LANES / 4; i++) parts[0] += parts[i];
  Four sum = parts[0] + Four{parts[0][2], parts[0][3], parts[0][0], parts[0][1]};
  return sum[0] + sum[1];
}

// For x up to 0. As 2^n e^r, where r is small enough for seven terms of the series.
inline Vector exp(Vector x) {
  x = x < -80.f ? Vector{} - 80.f : x;
  Vector n = (x * 1.44269504f + 12582912.f) - 12582912.f, r = x - n * 0.69314718f;
  Vector sum = Vector{} + 1.f / 720;
  for (float term : {1.f / 120, 1.f / 24, 1.f / 6, 0.5f, 1.f, 1.f}) sum = term + r * sum;
  return (Vector)((Integers)sum + (__builtin_convertvector(n, Integers) << 23));
}

// A ratio of polynomials, fitted to within 2e-7. Beyond 7.9, tanh is as close as that to 1.
inline Vector tanh(Vector x) {
  x = x < -7.9f ? Vector{} - 7.9f : x;
  x = x > 7.9f ? Vector{} + 7.9f : x;
  Vector square = x * x, above = Vector{} + 1.15236708e-5f, below = Vector{} + 2.49001557e-7f;
  for (float term : {2.95969026e-3f, 0.129336929f, 1.f}) above = term + square * above;
  for (float term : {2.39902774e-4f, 2.38508732e-2f, 0.462669319f, 1.f})
    below = term + square * below;
  return x * above / below;
}

inline Vector activation(Vector x) { return IS_TANH ? tanh(x) : x < 0.f ? Vector{} : x; }

inline Vector slope_at_output(Vector y) {
  return IS_TANH ? 1.f - y * y : y > 0.f ? Vector{} + 1.f : Vector{};
}

// Calls done(m, row, v), where v is at that row of Σₖ a(m, k) × line k, for m from FIRST to M.
template <int M, int K, int M_STRIDE, int K_STRIDE, int FIRST = 0, class Done>
inline void mix(const float* a, const Line* lines, int rows, Done done) {
  constexpr int TILE = std::min(M - FIRST, TALL), END = M - (M - FIRST) % TILE;
  for (int row = 0; row < rows; row += 2 * LANES)
    for (int m = FIRST; m < END; m += TILE) {
      Vector sums[2 * TILE] = {};
#pragma GCC unroll 4
      for (int k = 0; k < K; k++)
#pragma GCC unroll 16
        for (int i = 0; i < 2 * TILE; i++)
          sums[i] += a[(m + i / 2) * M_STRIDE + k * K_STRIDE] * at(lines[k] + row + i % 2 * LANES);
#pragma GCC unroll 16
      for (int i = 0; i < 2 * TILE; i++) done(m + i / 2, row + i % 2 * LANES, sums[i]);
    }
  if constexpr (END < M) mix<M, K, M_STRIDE, K_STRIDE, END>(a, lines, rows, done);
}

// Adds the dot product of each of M lines with each of N others to a matrix of STRIDE columns.
template <int M, int N, int STRIDE = N>
inline void add_dots(const Line* left, const Line* right, int rows, float* matrix) {
  constexpr int HIGH = std::min(M, 3), WIDE = std::min(N, TALL);
  constexpr int M_END = M - M % HIGH, N_END = N - N % WIDE;
  for (int n = 0; n < N_END; n += WIDE)
    for (int m = 0; m < M_END; m += HIGH) {
      Vector sums[HIGH * WIDE] = {};
      for (int row = 0; row < rows; row += LANES)
#pragma GCC unroll 24
        for (int i = 0; i < HIGH * WIDE; i++)
          sums[i] += at(left[m + i % HIGH] + row) * at(right[n + i / HIGH] + row);
#pragma GCC unroll 24
      for (int i = 0; i < HIGH * WIDE; i++)
        matrix[(m + i % HIGH) * STRIDE + n + i / HIGH] += total(sums[i]);
    }
  if constexpr (M_END < M)
    add_dots<M - M_END, N_END, STRIDE>(left + M_END, right, rows, matrix + M_END * STRIDE);
  if constexpr (N_END < N)
    add_dots<M, N - N_END, STRIDE>(left, right + N_END, rows, matrix + N_END);
}

// A layer and all those after it, for one block of rows at a time.
template <int L>
struct Layer {
  static constexpr int IN = WIDTH[L], OUT = WIDTH[L + 1], SIZE = OUT * IN + OUT;
  alignas(64) Line output[OUT];
  Layer<L + 1> next;

  // Returns the loss. Each layer's outputs are overwritten by the loss's slope along them.
  double pass(const float* weight, float* gradient, Line* input, const float* targets, int rows) {
    mix<OUT, IN, IN, 1>(weight, input, rows, [&](int o, int row, Vector sum) {
      at(output[o] + row) = sum + weight[OUT * IN + o];
    });
    if (L + 1 < LAYERS)
      for (Line& line : output)
#pragma GCC unroll 4
        for (int row = 0; row < rows; row += LANES) at(line + row) = activation(at(line + row));
    double loss = next.pass(weight + SIZE, gradient + SIZE, output, targets, rows);
    for (int o = 0; o < OUT; o++) {
      Vector sum = {};
      for (int row = 0; row < rows; row += 2 * LANES)
        sum += at(output[o] + row) + at(output[o] + row + LANES);
      gradient[OUT * IN + o] += total(sum);
    }
    add_dots<OUT, IN>(output, input, rows, gradient);
    if (L > 0)
      mix<IN, OUT, 1, IN>(weight, output, rows, [&](int i, int row, Vector sum) {
        at(input[i] + row) = sum * slope_at_output(at(input[i] + row));
      });
    return loss;
  }
};

// After the last layer comes the loss: the cross-entropy, or half the squared error.
// A row that only pads its block has the target NaN.
template <>
struct Layer<LAYERS> {
  static constexpr int OUT = WIDTH[LAYERS];

  double pass(const float*, float*, Line* outputs, const float* targets, int rows) {
    double loss = 0;
    for (int row = 0; row < rows; row += LANES)
      loss += (HAS_CLASSES ? cross_entropy : squared_error)(outputs, row, at(targets + row));
    return loss;
  }

  static double squared_error(Line* outputs, int row, Vector target) {
    Vector error = target == target ? at(*outputs + row) - target : Vector{};
    at(*outputs + row) = error;
    return total(error * error) / 2;
  }

  static double cross_entropy(Line* outputs, int row, Vector target) {
    Vector largest = at(*outputs + row), sum = {}, picked = {}, one = Vector{} + 1.f;
    for (int o = 1; o < OUT; o++)
      largest = at(outputs[o] + row) > largest ? at(outputs[o] + row) : largest;
    for (int o = 0; o < OUT; o++) {
      Vector logit = at(outputs[o] + row) - largest;
      picked = target == float(o) ? logit : picked;
      sum += at(outputs[o] + row) = exp(logit);
    }
    Vector share = target == target ? 1.f / sum : Vector{};
    for (int o = 0; o < OUT; o++)
      at(outputs[o] + row) = at(outputs[o] + row) * share - (target == float(o) ? one : Vector{});
    sum = target == target ? sum : one;
    double product = 1;
    for (int lane = 0; lane < LANES; lane++) product *= sum[lane];
    return std::log(product) - total(picked);
  }
};

// For each network, `results` gets the gradient and then the loss. `rows` is a multiple of 32.
extern "C" void losses(const float* weights, int networks, int size, Line* inputs,
                       const float* targets, int rows, float* results) {
  static thread_local std::vector<Layer<0>> memory(1);
  for (int network = 0; network < networks; network++, weights += size, results += size + 1) {
    std::fill_n(results, size, 0.f);
    double loss = 0;
    for (int64_t row = 0; row < rows; row += BLOCK)
      loss += memory[0].pass(weights, results, inputs + row / BLOCK * WIDTH[0], targets + row,
                             std::min<int>(BLOCK, rows - row));
    results[size] = loss;
  }
}
