// Helpers that a shader gets when its text names them. A blank line separates them.
// One whose name ends in $N exists for scalars and for vectors: $F, $I, $U and $B are its types.
// Compilers may assume that there are no NaNs or infinities, so those are found by their bits.

fn is_nan$N(x: $F) -> $B { return (bitcast<$U>(x) & $U(0x7fffffffu)) > $U(0x7f800000u); }

fn ordered$N(a: $F, b: $F) -> $B { return !(is_nan$N(a) | is_nan$N(b)); }

fn float_max$N(a: $F, b: $F) -> $F { return select(select(max(a, b), b, is_nan$N(b)), a, is_nan$N(a)); }

fn float_min$N(a: $F, b: $F) -> $F { return select(select(min(a, b), b, is_nan$N(b)), a, is_nan$N(a)); }

// Two polynomial fits. Away from zero it is 1 less the tail, which keeps 1 + erf(x) accurate for GELU.
fn float_erf$N(x: $F) -> $F {
  let s = x * x;
  let near = 1.1283791 + s * (-0.37612525 + s * (0.11282141 + s * (-0.026778916 + s * (0.005011971 + s * -0.00060903927))));
  let a = min(abs(x), $F(4.0));
  let high = 0.035826575 + a * (-0.005873071 + a * (0.00059962453 + a * -2.8316234e-05));
  let tail = exp2(0.00017711139 + a * (-1.6292002 + a * (-0.9143894 + a * (-0.15552895 + a * high))));
  return select(x * near, sign(x) * (1.0 - tail), (abs(x) > $F(0.9)) & !is_nan$N(x));
}

// The built-in may overflow for large arguments and lose small ones.
fn float_tanh$N(x: $F) -> $F {
  let s = x * x;
  let near_zero = x + x * s * (-0.33333334 + s * (0.13333334 + s * (-0.053968254 + s * 0.021869488)));
  let away = sign(x) * (1.0 - 2.0 / (exp(2.0 * min(abs(x), $F(20.0))) + 1.0));
  return select(select(away, near_zero, s < $F(0.0625)), x, is_nan$N(x));
}

// sin(x - turns * pi), where that angle is within a quarter turn of zero. The built-in is coarse past pi.
fn sine_less_turns$N(x: $F, turns: $F) -> $F {
  let r = fma(turns, $F(3.4302490e-15), fma(turns, $F(8.742278e-8), fma(turns, $F(-3.1415927), x)));
  let s = r * r;
  return r + r * s * (-0.16666667 + s * (8.333333e-3 + s * (-1.984127e-4 + s * (2.7557319e-6 - s * 2.4711e-8))));
}

// x, less whole circles if it is large. It is an integer times 2^e, so only the bits of 1 / 2pi from the e-th on count.
fn less_circles$N(x: $F) -> $F {
  let bits = bitcast<$U>(abs(x));
  let place = (bits >> $U(23u)) - 118u;  // e + 32
  let large = place - 28u < $U(109u);  // from 2^19 on, and finite
  if (!any(large)) { return x; }
  var table = array(0u, 0x28be60dbu, 0x9391054au, 0x7f09d5f4u, 0x7d4d3770u, 0x36d8a566u, 0x4f10e410u);
  var high = $U();
  var low = $U();
  let shift = place % 32u;
  for (var k = 0u; k < 5u; k++) {
    let here = place / 32u == $U(k);
    high = select(high, ($U(table[k]) << shift) | ($U(table[k + 1u] / 2u) >> (31u - shift)), here);
    low = select(low, ($U(table[k + 1u]) << shift) | ($U(table[k + 2u] / 2u) >> (31u - shift)), here);
  }
  let whole = (bits & $U(0x7fffffu)) + 0x800000u;
  let part = whole * high + $U($F(whole) * $F(low) * 0x1p-32);  // of a circle, in units of 2^-32
  return select(x, $F(bitcast<$I>(part)) * 1.4629181e-9 * sign(x), large);
}

fn float_sin$N(angle: $F) -> $F {
  let x = less_circles$N(angle);
  let turns = round(x * 0.31830987);
  return sine_less_turns$N(x, turns) * (1.0 - 4.0 * fract(turns * 0.5));
}

fn float_cos$N(angle: $F) -> $F {
  let x = less_circles$N(angle);
  let turns = round(x * 0.31830987 + 0.5);
  return sine_less_turns$N(x, turns - 0.5) * (1.0 - 4.0 * fract(turns * 0.5));
}

// The built-in may be 4096 ULP off. This is the series about the nearest of 0, 45 and 90 degrees.
fn float_atan$N(x: $F) -> $F {
  let a = min(abs(x), $F(1e30));
  let eighths = $F(a > $F(0.41421357)) + $F(a > $F(2.4142137));
  let t = select(select(a, (a - 1.0) / (a + 1.0), eighths == $F(1.0)), -1.0 / a, eighths == $F(2.0));
  let s = t * t;
  let tail = 0.11111111 + s * (-0.09090909 + s * (0.07692308 - s * 0.06));
  let angle = eighths * 0.7853982 + t + t * s * (-0.33333334 + s * (0.2 + s * (-0.14285715 + s * tail)));
  return select(angle * sign(x), x, is_nan$N(x));
}

// The built-in has only an absolute error bound near 1.
fn float_log$N(x: $F) -> $F {
  let r = (x - 1.0) / (x + 1.0);
  let s = r * r;
  return select(whole_log$N(x), 2.0 * r * (1.0 + s * (0.33333334 + s * (0.2 + s * 0.14285715))), abs(x - 1.0) < $F(0.25));
}

fn float_log1p$N(x: $F) -> $F {
  let r = x / (x + 2.0);
  let s = r * r;
  let near_zero = 2.0 * r * (1.0 + s * (0.33333334 + s * (0.2 + s * 0.14285715)));
  return select(whole_log$N(1.0 + x), near_zero, abs(x) < $F(0.25));
}

fn float_expm1$N(x: $F) -> $F {
  let tail = 0.041666668 + x * (8.333334e-3 + x * (1.3888889e-3 + x * 1.984127e-4));
  return select(exp(x) - 1.0, x + x * x * (0.5 + x * (0.16666667 + x * tail)), (abs(x) < $F(0.35)) | is_nan$N(x));
}

// a / b, correctly rounded. The operator may be 2.5 ULP off, which the remainder of the integer mantissas shows.
fn exact_quotient$N(a: $F, b: $F) -> $F {
  let x = bitcast<$I>(a);
  let y = bitcast<$I>(b);
  let top = (x & $I(0x7fffff)) + 0x800000;
  let bottom = (y & $I(0x7fffff)) + 0x800000;
  let doubled = $I(top < bottom);
  let dividend = top << $U(doubled);
  var mantissa = $I($F(dividend) / $F(bottom) * 8388608.0);
  let remainder = (dividend << $U(23u)) - mantissa * bottom;
  let step = $I(floor($F(remainder) / $F(bottom)));
  mantissa += step + $I(2 * (remainder - step * bottom) > bottom);
  let above = (x >> $U(23u)) & $I(255);
  let below = (y >> $U(23u)) & $I(255);
  let exponent = above - below + 127 - doubled;
  let normal = (min(min(above, below), exponent) > $I(0)) & (max(max(above, below), exponent + 1) < $I(255));
  let size = ((exponent - 1) << $U(23u)) + mantissa;
  return select(a / b, bitcast<$F>(size | ((x ^ y) & ~$I(0x7fffffff))), normal);
}

fn float_pow(x: f32, y: f32) -> f32 {
  if (ordered(y, y) && y == 0.0) || (ordered(x, x) && x == 1.0) { return 1.0; }
  let nan = bitcast<f32>(sizes.zero | 0x7fc00000u);
  let whole = y == floor(y);
  if (!ordered(x, y) || (x < 0.0 && !whole && x >= -0x1.fffffep+127f)) { return nan; }
  var size = select(exp2(y * log2(abs(x))), 1.0, x == -1.0);
  if (x == 0.0) {
    size = bitcast<f32>(sizes.zero | select(0u, 0x7f800000u, y < 0.0));
  } else if (whole && abs(y) <= 64.0) {
    size = 1.0;
    var base = select(abs(x), 1.0 / abs(x), y < 0.0);
    for (var n = u32(abs(y)); n != 0u; n >>= 1u) {
      if ((n & 1u) != 0u) { size *= base; }
      base *= base;
    }
  }
  return select(size, -size, bitcast<i32>(x) < 0 && whole && fract(y * 0.5) == 0.5);
}

// Exact, by long division. The operator is only as good as its quotient.
fn float_rem(x: f32, y: f32) -> f32 {
  var rest = bitcast<u32>(x) & 0x7fffffffu;
  let divisor = bitcast<u32>(y) & 0x7fffffffu;
  if (rest >= 0x7f800000u || divisor < 0x800000u || is_nan(y)) { return bitcast<f32>(sizes.zero | 0x7fc00000u); }
  while (rest >= divisor) {
    let scaled = divisor + ((rest - divisor) & 0x7f800000u);
    rest = bitcast<u32>(bitcast<f32>(rest) - bitcast<f32>(scaled));
  }
  return bitcast<f32>(rest | (bitcast<u32>(x) & 0x80000000u));
}

fn word_pow(x: u32, y: u32) -> u32 {
  var result = 1u;
  var base = x;
  for (var n = y; n != 0u; n >>= 1u) {
    if ((n & 1u) != 0u) { result *= base; }
    base *= base;
  }
  return result;
}

fn int_pow(x: i32, y: i32) -> i32 {
  return select(bitcast<i32>(word_pow(bitcast<u32>(x), u32(abs(y)))), 0, y < 0 && abs(x) != 1);
}

fn floor_div(x: u32, d: u32) -> u32 { return select(x / d, ~(~x / d), x >= 0x80000000u); }

fn to_bfloat(x: f32) -> u32 {
  let bits = bitcast<u32>(x);
  return select((bits + 0x7fffu + ((bits >> 16u) & 1u)) >> 16u, 0x7fc0u, is_nan(x));
}

fn from_exponent(code: u32) -> f32 { return bitcast<f32>((code << 23u) | (u32(code == 0u || code == 255u) << 22u)); }

// A float of 8 bits or fewer. The last four fields are codes.
struct Minifloat { mantissa: u32, bias: u32, sign: u32, largest: u32, overflow: u32, nan: u32, minus_zero: u32 }

fn to_minifloat(x: f32, f: Minifloat) -> u32 {
  let bits = bitcast<u32>(x) & 0x7fffffffu;
  let dropped = 23u - f.mantissa;
  let rounded = (bits + (1u << (dropped - 1u)) - 1u + ((bits >> dropped) & 1u)) >> dropped;
  var code = rounded - ((127u - f.bias) << f.mantissa);
  if (bits < (128u - f.bias) << 23u) { code = u32(round(ldexp(abs(x), i32(f.bias + f.mantissa) - 1))); }
  if (code > f.largest) { code = f.overflow; }
  if (is_nan(x)) { return f.nan; }
  return code | select(0u, select(f.sign, f.minus_zero, code == 0u), bitcast<i32>(x) < 0);
}

fn from_minifloat(code: u32, f: Minifloat) -> f32 {
  let size = code & (f.sign - 1u);
  var bits = (size + ((127u - f.bias) << f.mantissa)) << (23u - f.mantissa);
  if (size >> f.mantissa == 0u) { bits = bitcast<u32>(ldexp(f32(size), 1 - i32(f.bias + f.mantissa))); }
  if (size > f.largest) { bits = select(0x7fc00000u, 0x7f800000u, size == f.overflow && size != f.nan); }
  if (code == f.sign && f.minus_zero == 0u) { bits = 0x7fc00000u; }
  return bitcast<f32>(bits | select(0u, 0x80000000u, code >= f.sign));
}

// 64-bit integers are two words, low one first.

fn long_from_int(x: i32) -> vec2u { return bitcast<vec2u>(vec2i(x, x >> 31u)); }

fn long_negative(a: vec2u) -> bool { return a.y >= 0x80000000u; }

fn long_add(a: vec2u, b: vec2u) -> vec2u { return vec2u(a.x + b.x, a.y + b.y + u32(a.x + b.x < a.x)); }

fn long_sub(a: vec2u, b: vec2u) -> vec2u { return vec2u(a.x - b.x, a.y - b.y - u32(a.x < b.x)); }

fn long_negate_if(a: vec2u, condition: bool) -> vec2u { return select(a, long_sub(vec2u(), a), condition); }

fn long_abs(a: vec2u) -> vec2u { return long_negate_if(a, long_negative(a)); }

fn ulong_less(a: vec2u, b: vec2u) -> bool { return select((a.y < b.y), (a.x < b.x), a.y == b.y); }

fn long_less(a: vec2u, b: vec2u) -> bool { return ulong_less(a ^ vec2u(0u, 1u << 31u), b ^ vec2u(0u, 1u << 31u)); }

fn long_mul(a: vec2u, b: vec2u) -> vec2u {
  let low = vec2u(a.x, b.x) & vec2u(0xffffu);
  let high = vec2u(a.x, b.x) >> vec2u(16u);
  let middle = high.x * low.y + ((low.x * low.y) >> 16u);
  let carry = (middle >> 16u) + ((low.x * high.y + (middle & 0xffffu)) >> 16u);
  return vec2u(a.x * b.x, high.x * high.y + carry + a.x * b.y + a.y * b.x);
}

fn long_shl(a: vec2u, by: vec2u) -> vec2u {
  let n = by.x & 31u;
  let moved = vec2u(a.x << n, (a.y << n) | ((a.x >> 1u) >> (31u - n)));
  return select(select(moved, vec2u(0u, moved.x), by.x >= 32u), vec2u(), by.x >= 64u || by.y != 0u);
}

fn ulong_shr(a: vec2u, by: vec2u) -> vec2u {
  let n = by.x & 31u;
  let moved = vec2u((a.x >> n) | ((a.y << 1u) << (31u - n)), a.y >> n);
  return select(select(moved, vec2u(moved.y, 0u), by.x >= 32u), vec2u(), by.x >= 64u || by.y != 0u);
}

fn long_shr(a: vec2u, by: vec2u) -> vec2u { return select(ulong_shr(a, by), ~ulong_shr(~a, by), long_negative(a)); }

// The quotient, then the remainder.
fn ulong_divide(a: vec2u, b: vec2u) -> vec4u {
  if ((a.y | b.y) == 0u) { return vec4u(a.x / max(b.x, 1u), 0u, a.x % max(b.x, 1u), 0u); }
  var r = vec4u(a, 0u, 0u);
  for (var bit = 0u; bit < 64u; bit++) {
    let carried = long_negative(r.zw);
    r = (r << vec4u(1u)) | (vec4u(0u, r.xyz) >> vec4u(31u));
    if (carried || !ulong_less(r.zw, b)) { r = vec4u(r.x | 1u, r.y, long_sub(r.zw, b)); }
  }
  return r;
}

fn long_divide(a: vec2u, b: vec2u) -> vec4u {
  let r = ulong_divide(long_abs(a), long_abs(b));
  return vec4u(long_negate_if(r.xy, long_negative(a ^ b)), long_negate_if(r.zw, long_negative(a)));
}

fn ulong_pow(x: vec2u, y: vec2u) -> vec2u {
  var result = vec2u(1u, 0u);
  var base = x;
  for (var n = y; any(n != vec2u()); n = ulong_shr(n, vec2u(1u, 0u))) {
    if ((n.x & 1u) != 0u) { result = long_mul(result, base); }
    base = long_mul(base, base);
  }
  return result;
}

fn long_pow(x: vec2u, y: vec2u) -> vec2u {
  return select(ulong_pow(x, long_abs(y)), vec2u(), long_negative(y) && any(long_abs(x) != vec2u(1u, 0u)));
}

// The bits that are dropped leave a trace in the last place, so the result is rounded once.
fn ulong_to_float(a: vec2u) -> f32 {
  let excess = vec2u(32u - countLeadingZeros(a.y), 0u);
  let top = ulong_shr(a, excess);
  return ldexp(f32(top.x | u32(any(long_shl(top, excess) != a))), i32(excess.x));
}

fn long_to_float(a: vec2u) -> f32 { return ulong_to_float(long_abs(a)) * select(1.0, -1.0, long_negative(a)); }

fn long_from_float(x: f32) -> vec2u {
  let bits = bitcast<u32>(x);
  let mantissa = vec2u((bits & 0x7fffffu) | 0x800000u, 0u);
  let exponent = (bits >> 23u) & 0xffu;
  let size = long_shl(mantissa, vec2u(exponent - 150u, 0u)) | ulong_shr(mantissa, vec2u(150u - exponent, 0u));
  return long_negate_if(size, bits >= 0x80000000u);
}

// An index that may count from the end. One that is out of range leaves its error code and reads element 0.
fn checked_index(index: vec2u, extent: u32, code: u32) -> i32 {
  let wrapped = select(index, long_add(index, vec2u(extent, 0u)), long_negative(index));
  if (wrapped.y == 0u && wrapped.x < extent) { return i32(wrapped.x); }
  atomicMax(&status, code);
  return 0;
}

fn to_float16(v: vec4f) -> vec2u { return vec2u(pack2x16float(v.xy), pack2x16float(v.zw)); }

// WGSL leaves the packing of what float16 cannot hold open. SwiftShader gives NaN, and spoils the other half too.
fn pack_halves(v: vec2f) -> u32 {
  let bits = bitcast<vec2u>(v);
  let size = bits & vec2u(0x7fffffffu);
  let beyond = size >= vec2u(0x477ff000u);
  let special = select(vec2u(0x7c00u), vec2u(0x7e00u), size > vec2u(0x7f800000u)) | ((bits >> vec2u(16u)) & vec2u(0x8000u));
  let own = select(vec2u(), special, beyond);
  let inside = bitcast<vec2f>(select(min(size, vec2u(0x477fe000u)) | (bits ^ size), vec2u(), beyond));
  return pack2x16float(inside) | own.x | (own.y << 16u);
}

// The built-in is defined only for positive numbers. SwiftShader gives -88 for 0, and 0 for -1.
fn whole_log$N(x: $F) -> $F {
  let bits = bitcast<$U>(x);
  let special = select(select($U(0x7fc00000u), bits, bits == $U(0x7f800000u)), $U(0xff800000u), (bits << $U(1u)) == $U());
  return bitcast<$F>(select(special, bitcast<$U>(log(x)), bits - 1u < $U(0x7f7fffffu)));
}
