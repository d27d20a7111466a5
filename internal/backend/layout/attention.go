package layout

// Shapes of 8-bit keys and values. Each Block of a position's features shares a float16 scale.
//
// Keys are transposed: a block is Block rows of DensePanel codes and then DensePanel scales, with a
// position in each column. A row of values is one position's DensePanel codes and then their scales.
const (
	KeyBlockBytes = (Block + 2) * DensePanel
	Q8RowBytes    = KeyBlockBytes / Block
)
