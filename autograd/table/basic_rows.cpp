// Rows for layout, element-wise ops and reductions.
#include "autograd/table/rows.h"

namespace ppap::table {
namespace {

Subset subset_of(const Case& c) {
  const Shape& samples = c.list("samples");
  return {{samples.begin(), samples.end()}, c["x"].size(0), c.device()};
}

Row unary(const char* name, Tensor (*op)(const Tensor&)) {
  return {.name = name,
          .op = [op](const Case& c) { return op(c["x"]); },
          .cases = {"x=[3,67]:scale=2", "x=[]", "x=[2,3,5]:scale=12", "x=[2,9001]"},
          .bench = {"x=[2056,3072]"}};
}

Row unary_of_positive(const char* name, Tensor (*op)(const Tensor&)) {
  Row row = unary(name, op);
  row.cases = {"x=[3,67]:positive", "x=[]:positive", "x=[2,3,5]:positive:scale=0.1"};
  row.bench = {"x=[2056,3072]:positive"};
  return row;
}

/// An operand that is not a tensor is a number.
Row binary(const char* name, Tensor (*op)(const Value&, const Value&)) {
  const auto operand = [](const Case& c, const char* key) {
    return c[key] ? Value(c[key]) : Value(c.number(key));
  };
  return {.name = name,
          .op = [=](const Case& c) { return op(operand(c, "a"), operand(c, "b")); },
          .cases = {"a=[3,67]:scale=2 b=[3,67]:positive", "a=[2,3,37] b=[37]:positive:wide",
                    "a=[2,1,5,1] b=[3,1,7]:positive", "a=[5,19] b=[]:positive", "a=[5,19] b=0.7",
                    "a=0.7 b=[5,19]:positive", "a=[2,7,3]:u8 b=[3]:positive",
                    "a=[301,33] b=[301,1]:positive"},
          .rejects = {{"a=[2,3] b=[4]", "shapes [2, 3] and [4] do not broadcast"}},
          .bench = {"a=[2056,3072] b=[2056,3072]:positive"}};
}

Row reduction(const char* name, Tensor (*whole)(const Tensor&),
              Tensor (*along)(const Tensor&, int, bool)) {
  return {.name = name,
          .op =
              [=](const Case& c) {
                return c.has("axis") ? along(c["x"], c.integer("axis"), c.has("keep"))
                                     : whole(c["x"]);
              },
          .cases = {"x=[3,5,7]:shift=1", "x=[]", "x=[70001]:shift=1", "x=[3,5,67] axis=-1",
                    "x=[3,5,67] axis=1 keep", "x=[3,5,67] axis=0", "x=[4,1,3] axis=1",
                    "x=[4099,3] axis=0", "x=[3,4099] axis=1", "x=[2,300,70] axis=1"},
          .rejects = {{"x=[2,3] axis=2", "shape [2, 3] has no axis 2"}},
          .bench = {"x=[2056,3072]", "x=[2056,3072] axis=0", "x=[2056,3072] axis=1"}};
}

/// Rounds x to whole numbers, so that its maxima are tied.
Tensor tied(const Case& c) {
  return c.has("ties") ? cast(cast(c["x"], DType::i32), c.dtype()) : c["x"];
}

}  // namespace

std::vector<Row> layout_rows() {
  return {
      {.name = "reshape",
       .op = [](const Case& c) { return reshape(c["x"], c.list("to")); },
       .cases = {"x=[3,4,5] to=(6,-1)", "x=[1,1] to=()", "x=[2,3,7] to=(2,3,1,7)"},
       .rejects = {{"x=[3,4] to=(5,-1)", "reshape: [3, 4] cannot become [5, -1]"},
                   {"x=[3,4] to=(13)", "[3, 4] cannot become [13]"}}},
      {.name = "permute",
       .op = [](const Case& c) { return contiguous(permute(c["x"], c.list("axes"))); },
       .cases = {"x=[2,3,5,7] axes=(0,3,1,2)", "x=[70,33] axes=(1,0)",
                 "x=[2,3,2,3,2,3] axes=(5,0,3,1,4,2)"},
       .rejects = {{"x=[2,3] axes=(0,0)", "permute: [0, 0] must name each axis of [2, 3] once"},
                   {"x=[2,3] axes=(0)", "must name each axis"}},
       .bench = {"x=[8,257,12,64] axes=(0,2,1,3)", "x=[2056,768] axes=(1,0)"}},
      {.name = "transpose",
       .op = [](const Case& c) { return transpose(c["x"], c.integer("first", -2)); },
       .cases = {"x=[3,5,7]", "x=[3,5,7] first=0"},
       .rejects = {{"x=[3]", "transpose: shape [3] has no axis -2"}}},
      {.name = "slice",
       .op =
           [](const Case& c) {
             return slice(c["x"], c.integer("axis"), c.integer("start"), c.integer("length"));
           },
       .cases = {"x=[3,9,5] axis=1 start=2 length=6", "x=[3,70] axis=-1 start=69 length=1",
                 "x=[3,5] axis=0 length=3"},
       .rejects = {{"x=[3,5] axis=1 start=3 length=3", "slice: 3 entries from 3 do not fit axis 1"},
                   {"x=[3,5] start=-1 length=1", "from -1 do not fit"}}},
      {.name = "select",
       .op = [](const Case& c) { return select(c["x"], c.integer("axis"), c.integer("index")); },
       .cases = {"x=[3,9,5] axis=1 index=8", "x=[7] index=2"},
       .rejects = {{"x=[3,5] index=3", "do not fit axis 0 of [3, 5]"}}},
      {.name = "expand",
       .op = [](const Case& c) { return expand(c["x"], c.list("to")); },
       .cases = {"x=[3,1,5] to=(2,3,7,5)", "x=[1,9,1] to=(4,9,3)", "x=[2] to=(2)"},
       .rejects = {{"x=[3,2] to=(3,4)", "expand: shapes [3, 2] and [3, 4] do not broadcast"}}},
      {.name = "cast",
       .op = [](const Case& c) { return cast(widen(c["x"]) * 1.1, c.dtype()); },
       .cases = {"x=[3,67]", "x=[3,67]:wide", "x=[3,67]:u8", "x=[3,67]:below=1000"}},
      {.name = "cast_to_integer",
       .op = [](const Case& c) { return cast(c["x"], DType::i32); },
       .cases = {"x=[3,67]:scale=50:frozen"}},
      {.name = "to_device",
       .op = [](const Case& c) { return to_device(to_device(c["x"], {}) * 2.0, c.device()); },
       .cases = {"x=[3,5,7]"}},
      {.name = "concat",
       .op = [](const Case& c) { return concat({c["a"], c["b"], c["a"]}, c.integer("axis")); },
       .cases = {"a=[2,3,5] b=[2,1,5] axis=1", "a=[2,3,37] b=[2,3,4]:wide axis=-1",
                 "a=[1,4] b=[3,4]"},
       .rejects = {{"a=[2,3] b=[3,3] axis=1", "cannot be joined along axis 1"}},
       .bench = {"a=[8,16,16,768] b=[8,16,16,17] axis=3"}},
      {.name = "gather",
       .op = [](const Case& c) { return gather(c["table"], c["rows"]); },
       .cases = {"table=[4,5] rows=[3,9]:below=5:shift=-1", "table=[5,3,23]:wide rows=[9]:below=5",
                 "table=[9] rows=[4]:below=9", "table=[2,5] rows=[3000]:below=2",
                 "table=[300,70] rows=[2,150]:below=300"},
       .rejects = {{"table=[3,2] rows=[1]:below=1:shift=3", "gather: row 3 is past the end"},
                   {"table=[3,2] rows=[2]", "gather: needs i32 rows"}},
       .bench = {"table=[2048,512] rows=[2048]:below=2048"}},
      {.name = "take",
       .op = [](const Case& c) { return take(c["x"], subset_of(c)); },
       .cases = {"x=[5,3,8] samples=(3,0,4)", "x=[3,67] samples=(1,-1)", "x=[2] samples=(-1)"},
       .rejects = {{"x=[3,2] samples=(1,1)", "subset: sample 1 is named twice"},
                   {"x=[3,2] samples=(3)", "is not in a batch of 3"}}},
      {.name = "add_to",
       .op = [](const Case& c) { return add_to(c["x"], subset_of(c), c["part"], 1.25); },
       .cases = {"x=[5,3,8] part=[3,3,8] samples=(3,0,4)", "x=[3,67] part=[2,67] samples=(1,-1)",
                 "x=[2,4104] part=[1,4104]:wide samples=(1)"},
       .rejects = {{"x=[3,2] part=[2,2] samples=(1)", "add_to: needs 1 samples"},
                   {"x=[3,2] part=[1,3] samples=(1)", "the batch must have shape [3, 3]"}}},
      {.name = "recompute",
       .op =
           [](const Case& c) {
             return recompute([](const Tensor& x) { return x * sigmoid(x); }, c["x"]);
           },
       .cases = {"x=[3,5]"}},
      {.name = "arange",
       .op = [](const Case& c) { return arange(c.integer("count"), wide(c.dtype()), c.device()); },
       .cases = {"count=1", "count=1031"}},
      {.name = "uniform",
       .op = [](const Case& c) { return uniform(c.list("shape"), 7, c.dtype(), c.device()); },
       .cases = {"shape=(3,67)", "shape=(1)"}},
      {.name = "normal",
       .op = [](const Case& c) { return normal(c.list("shape"), 7, c.dtype(), c.device()); },
       .cases = {"shape=(3,67)", "shape=(9001)"},
       .bench = {"shape=(64,68,512)"}},
  };
}

std::vector<Row> elementwise_rows() {
  return {
      unary("negate", [](const Tensor& x) { return -x; }),
      unary("relu", relu),
      unary("gelu", gelu),
      unary("quick_gelu", quick_gelu),
      unary("sigmoid", sigmoid),
      unary("exp", exp),
      unary("square", square),
      unary("abs", abs),
      unary("clamp", [](const Tensor& x) { return clamp(x, -0.5, 1.25); }),
      unary("same_input_twice", [](const Tensor& x) { return x * x + x; }),
      unary_of_positive("log", log),
      unary_of_positive("sqrt", sqrt),
      unary_of_positive("rsqrt", rsqrt),
      binary("add", operator+),
      binary("subtract", operator-),
      binary("multiply", operator*),
      binary("divide", operator/),
      binary("maximum", maximum),
      binary("minimum", minimum),
      binary("squared_difference", squared_difference),
      binary("less", less),
      {.name = "equal",
       .op = [](const Case& c) { return equal(c["a"], c["b"]); },
       .cases = {"a=[5,37]:below=3 b=[37]:below=3"}},
  };
}

std::vector<Row> reduction_rows() {
  return {
      reduction("sum", sum, sum),
      reduction("mean", mean, mean),
      {.name = "argmax",
       .op = [](const Case& c) { return argmax(tied(c), c.integer("axis")); },
       .cases = {"x=[3,5,67]:frozen axis=-1", "x=[3,300,5]:frozen axis=1 ties",
                 "x=[5,1]:frozen:shift=-9 axis=0"},
       .rejects = {{"x=[3]:frozen axis=1", "argmax: shape [3] has no axis 1"}}},
      {.name = "find_peaks",
       .op = [](const Case& c) { return find_peaks(tied(c), 0).positions; },
       .cases = {"x=[2,9,7,5]:frozen", "x=[2,32,32,17]:frozen ties", "x=[1,1,1,1]:frozen"},
       .rejects = {{"x=[2,3,3,2]", "find_peaks: has no gradient"},
                   {"x=[2,3]:frozen", "find_peaks: needs maps [B, H, W, C]"}},
       .bench = {"x=[64,64,64,17]:frozen"}},
      {.name = "peak_windows",
       .op = [](const Case& c) { return find_peaks(c["x"], c.integer("radius")).windows; },
       .cases = {"x=[2,9,7,5]:frozen radius=2", "x=[3,4,5,20]:frozen:shift=-9 radius=7"}},
  };
}

}  // namespace ppap::table
