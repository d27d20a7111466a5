package kernel

// PeakInt8 makes about that many int8 multiply-adds on registers, for the caller to time.
// It needs a set other than plain Go.
func (s *Set) PeakInt8(products int) { s.simd.peakInt8(products) }

// PeakFloat is PeakInt8 for float32.
func (s *Set) PeakFloat(products int) { s.simd.peakFloat(products) }
