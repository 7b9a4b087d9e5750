// The summed loss of many perceptrons on the same rows, and its gradient. See perceptron.py.
//
// The compiler is given WIDTHS (of the inputs and of each layer), IS_TANH and HAS_CLASSES.
// Each row of a matrix is padded to whole vectors, with zeros.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <vector>

constexpr int LANES = 16, BLOCK = 64;
typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t Integers __attribute__((vector_size(4 * LANES)));

constexpr int WIDTH[] = {WIDTHS}, LAYERS = sizeof(WIDTH) / sizeof(int) - 1;
constexpr int padded(int width) { return (width + LANES - 1) / LANES * LANES; }
inline Vector& at(const float* numbers) { return *(Vector*)numbers; }

// As 2^n e^r, where r is small enough for seven terms of the series.
inline Vector exp(Vector x) {
  x = x < -80.f ? Vector{} - 80.f : x > 80.f ? Vector{} + 80.f : x;
  Vector n = (x * 1.44269504f + 12582912.f) - 12582912.f, r = x - n * 0.69314718f;
  Vector sum = Vector{} + 1.f / 720;
  for (float term : {1.f / 120, 1.f / 24, 1.f / 6, 0.5f, 1.f, 1.f}) sum = term + r * sum;
  return (Vector)((Integers)sum + (__builtin_convertvector(n, Integers) << 23));
}

inline Vector activation(Vector x) {
  return IS_TANH ? 1.f - 2.f / (exp(2.f * x) + 1.f) : x < 0.f ? Vector{} : x;
}

inline Vector slope_at_output(Vector y) {
  return IS_TANH ? 1.f - y * y : y > 0.f ? Vector{} + 1.f : Vector{};
}

// The sums of neighbouring lanes, first of a and then of b.
inline Vector pairs(Vector a, Vector b) {
  auto from = [&](int i) {
    return Vector{a[i], a[i + 2], a[i + 4], a[i + 6], a[i + 8], a[i + 10], a[i + 12], a[i + 14],
                  b[i], b[i + 2], b[i + 4], b[i + 6], b[i + 8], b[i + 10], b[i + 12], b[i + 14]};
  };
  return from(0) + from(1);
}

// The dot products of COUNT rows with one vector of length N. Each is left in LANES / COUNT parts.
template <int COUNT, int N>
__attribute__((always_inline)) inline Vector dots(const float* rows, const float* vector) {
  if constexpr (COUNT > 1)
    return pairs(dots<COUNT / 2, N>(rows, vector), dots<COUNT / 2, N>(rows + COUNT / 2 * N, vector));
  Vector sum = at(rows) * at(vector);
  for (int n = LANES; n < N; n += LANES) sum += at(rows + n) * at(vector + n);
  return sum;
}

// Calls done(m, n, v), where v is row m and the vector at column n of A B. A has any strides.
template <int M, int N, int K, int A_ROW, int A_COLUMN, class Done>
inline void product(const float* a, const float* b, Done done) {
  constexpr int WIDE = N % (2 * LANES) ? 1 : 2, TALL = std::min(M, 8);
  for (int m = 0; m + TALL <= M; m += TALL)
    for (int n = 0; n < N; n += WIDE * LANES) {
      Vector sums[TALL][WIDE] = {};
#pragma GCC unroll 1
      for (int k = 0; k < K; k++)
#pragma GCC unroll 16
        for (int i = 0; i < TALL * WIDE; i++)
          sums[i / WIDE][i % WIDE] +=
              a[(m + i / WIDE) * A_ROW + k * A_COLUMN] * at(b + k * N + n + i % WIDE * LANES);
#pragma GCC unroll 16
      for (int i = 0; i < TALL * WIDE; i++)
        done(m + i / WIDE, n + i % WIDE * LANES, sums[i / WIDE][i % WIDE]);
    }
  if constexpr (constexpr int REST = M % TALL)
    product<REST, N, K, A_ROW, A_COLUMN>(a + (M - REST) * A_ROW, b, [&](int m, int n, Vector sum) {
      done(M - REST + m, n, sum);
    });
}

// A layer and all those after it, for one block of rows at a time.
template <int L>
struct Layer {
  static constexpr int IN = WIDTH[L], OUT = WIDTH[L + 1], INS = padded(IN), OUTS = padded(OUT);
  // The gradient is summed in whichever layout has less padding.
  static constexpr bool SUMS_TRANSPOSED = IN * OUTS < OUT * INS;
  alignas(64) float weight[OUT][INS], transposed[IN][OUTS], bias[OUTS];
  alignas(64) float by_weight[OUTS * INS], by_bias[OUTS], output[BLOCK][OUTS];
  Layer<L + 1> next;

  void load(const float* flat) {
    for (int o = 0; o < OUT; o++)
      for (int i = 0; i < IN; i++) transposed[i][o] = weight[o][i] = *flat++;
    std::copy_n(flat, OUT, bias);
    std::memset(by_weight, 0, sizeof by_weight);
    std::memset(by_bias, 0, sizeof by_bias);
    next.load(flat + OUT);
  }

  // Returns the loss. Each layer's outputs are overwritten by the loss's slope along them.
  float pass(float* input, const float* targets, int rows) {
    // For so few outputs, a product would be nearly all padding.
    if (OUT <= 2)
      for (int row = 0; row < BLOCK; row += LANES)
        for (int o = 0; o < OUT; o++) {
          Vector sums = dots<LANES, INS>(input + row * INS, weight[o]) + bias[o];
          for (int i = 0; i < LANES; i++) output[row + i][o] = sums[i];
        }
    else
      product<BLOCK, OUTS, IN, INS, 1>(input, *transposed, [&](int row, int o, Vector sum) {
        at(output[row] + o) = sum + at(bias + o);
      });
    if (L + 1 < LAYERS)
#pragma GCC unroll 4
      for (int n = 0; n < BLOCK * OUTS; n += LANES) at(*output + n) = activation(at(*output + n));
    float loss = next.pass(*output, targets, rows);
    for (int o = 0; o < OUTS; o += LANES) {
      Vector sum = {};
      for (int row = 0; row < BLOCK; row++) sum += at(output[row] + o);
      at(by_bias + o) += sum;
    }
    if (SUMS_TRANSPOSED)
      product<IN, OUTS, BLOCK, 1, INS>(input, *output, [&](int i, int o, Vector sum) {
        at(by_weight + i * OUTS + o) += sum;
      });
    else
      product<OUT, INS, BLOCK, 1, OUTS>(*output, input, [&](int o, int i, Vector sum) {
        at(by_weight + o * INS + i) += sum;
      });
    if (L > 0)
      product<BLOCK, INS, OUT, OUTS, 1>(*output, *weight, [&](int row, int i, Vector sum) {
        at(input + row * INS + i) = sum * slope_at_output(at(input + row * INS + i));
      });
    return loss;
  }

  float* store(float* flat) {
    for (int o = 0; o < OUT; o++)
      for (int i = 0; i < IN; i++) *flat++ = by_weight[SUMS_TRANSPOSED ? i * OUTS + o : o * INS + i];
    return next.store(std::copy_n(by_bias, OUT, flat));
  }
};

// After the last layer comes the loss: the cross-entropy, or half the squared error.
template <>
struct Layer<LAYERS> {
  static constexpr int OUT = WIDTH[LAYERS], OUTS = padded(OUT);
  void load(const float*) {}
  float* store(float* flat) { return flat; }

  float pass(float* outputs, const float* targets, int rows) {
    std::fill(outputs + rows * OUTS, outputs + BLOCK * OUTS, 0.f);
    float loss = 0, *row = outputs;
    if (!HAS_CLASSES) {
      for (int r = 0; r < rows; r++, row += OUTS) *row -= targets[r], loss += *row * *row / 2;
      return loss;
    }
    for (int r = 0; r < rows; r++, row += OUTS) {
      float largest = *std::max_element(row, row + OUT), total = 0;
      loss += largest - row[int(targets[r])];
      for (int o = 0; o < OUTS; o += LANES) at(row + o) = exp(at(row + o) - largest);
      for (int o = 0; o < OUT; o++) total += row[o];
      for (int o = 0; o < OUTS; o += LANES) at(row + o) *= 1 / total;
      row[int(targets[r])] -= 1;
      loss += std::log(total);
    }
    return loss;
  }
};

// For each network, `results` gets the gradient and then the loss. `inputs` has whole blocks.
extern "C" void losses(const float* weights, int networks, int size, float* inputs,
                       const float* targets, int rows, float* results) {
  static thread_local std::vector<Layer<0>> memory(1);
  Layer<0>& first = memory[0];
  for (int network = 0; network < networks; network++) {
    first.load(weights + int64_t(network) * size);
    double loss = 0;
    for (int64_t row = 0; row < rows; row += BLOCK)
      loss += first.pass(inputs + row * first.INS, targets + row, std::min<int>(BLOCK, rows - row));
    results = first.store(results);
    *results++ = loss;
  }
}
