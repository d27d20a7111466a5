package vision

import (
	"iter"

	"github.com/idem-llm/idem/internal/base/picture"
)

// Cut resizes the image that the layout is for, and yields its tiles.
func (l Layout) Cut(image *picture.RGB) iter.Seq[*picture.RGB] {
	return func(yield func(*picture.RGB) bool) {
		for _, size := range l.Resizes {
			image = image.Resize(size.Width, size.Height, l.Filter)
		}
		for i := range l.Rows * l.Columns {
			if !yield(image.Crop(i%l.Columns*l.Tile.Width, i/l.Columns*l.Tile.Height, l.Tile.Width, l.Tile.Height)) {
				return
			}
		}
		if l.Overview {
			yield(image.Resize(l.Tile.Width, l.Tile.Height, l.Filter))
		}
	}
}
