// Finds narrow copies that fill the same rows of the destination, such as the fields of records or the
// columns of a frame with mixed dtypes. Each by itself would write a part of every sector. So they become one
// piece, whose tile has all of their columns:
//
//   copies    a  b b b  c            a block converts each field into shared memory,
//   row 0     .  . . .  .            and then writes whole rows
//   row 1     .  . . .  .
#pragma once

#include "../pieces.h"

namespace cuttpy::pieces {

struct FieldGroup {
  // One column of the rows.
  struct Field {
    Place place;
    Offset strides[2];  // in the source, between rows and between batches of rows
    Offset at;          // its first element's offset for the factors
    int kind;
  };

  std::vector<Field> fields;
  std::vector<int> copies;  // that it stands for
  // Its loops are the fields, the rows and the batches. Only its destination is real.
  Copy rows;
};

// So many fields are enough for runs of whole sectors, and leave a tile of bytes its share of the rows.
constexpr Offset kMostFields = 32;

std::vector<FieldGroup> find_fields(const Plan&);

}  // namespace cuttpy::pieces
