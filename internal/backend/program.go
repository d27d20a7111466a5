package backend

import "errors"

// NumericsVersion is part of every fingerprint. A change to any result raises it.
const NumericsVersion = 1

// Limits bound what a program is asked to do.
type Limits struct {
	Rows    int // tokens in one pass
	Logits  int // rows of logits in one pass
	Context int // tokens in one sequence
	Drafts  int // draft rows in one pass, which count among Rows too
	// Pages and Slots bound their numbers. Each takes memory only from its reservation until its release,
	// so both may be sized for the whole of one shared budget.
	Pages, Slots int
	// Experts, if positive, bounds the bytes of experts that are repacked at one time. The others stay in
	// their files until a pass needs them. It is raised to one expert's bytes.
	Experts int64
}

// Errors that a program's own may wrap.
var (
	// ErrNoMemory is a reservation that may succeed once other state has been released.
	ErrNoMemory = errors.New("out of memory")
	// ErrLost is a lost device or rank. No state of the program can be trusted, and only Close is of use.
	ErrLost = errors.New("the backend is lost")
)

// Capabilities are what a backend can do with a plan. None of them changes a result.
type Capabilities struct {
	Device  string   // such as "cpu" or "cuda:0 NVIDIA H100"
	Missing []string // the plan's ops that it cannot run
	Width   int      // the most rows in one pass; 0 if only memory bounds them
	// Knee is about the most rows that cost no more than reading the weights. Drafting starts from it.
	Knee int
	// Saturation is about the fewest prompt rows that keep its arithmetic busy.
	Saturation int
	Chunk      int // the prompt rows in one pass, unless the user says otherwise
}

// Memory is what a program takes of one memory, in bytes.
type Memory struct {
	Weights, Scratch int64
	Experts          int64 // the part of Weights that Limits.Experts bounds, on the host only
	Page, Slot       int64 // for each one that is reserved
}

// Footprint is the memory that a program takes, in bytes. Where some layers stay on the host, a page or
// slot lies partly in each memory.
type Footprint struct {
	Host, Device Memory
	DeviceBudget int64  // for Device's weights, scratch, pages and slots together; 0 without a device
	Placement    string // one line on what lies where, or ""

	// Page and Slot are the sizes that ReadState gives, which are the same on every backend: the per-token
	// planes of PageTokens positions, and the whole planes of one sequence. Slot is 0 if the plan has none.
	Page, Slot int64
}

// Kind tells pages from slots.
type Kind uint8

// The kinds.
const (
	Page Kind = iota
	Slot
)

// String returns "page" or "slot".
func (k Kind) String() string { return [...]string{"page", "slot"}[k] }

// Ref names one page or slot.
type Ref struct {
	Kind Kind
	N    int
}

// Backend compiles plans.
type Backend interface {
	Capabilities(*Plan) Capabilities
	// Measure allocates nothing and reads no weights. Limits.Pages and Limits.Slots do not matter to it. It
	// reports a program that exceeds the device's budget like any other, so that a smaller one can be planned.
	Measure(*Plan, Limits) (Footprint, error)
	Compile(*Plan, Limits) (Program, error)
}

// Program runs a compiled plan. A row's bits depend on nothing but its own sequence's tokens.
// One goroutine uses it at a time, except for ReadState and WriteState.
type Program interface {
	Run(*Batch, *Outputs) error
	// Keep advances the slot of each run of the last pass through the first rows[i] of its draft rows,
	// to the bits that plain decoding leaves, without reading the weights. It may be called once, before
	// any other pass, and leaves Outputs intact. Not calling it keeps none.
	Keep(rows []int) error
	Limits() Limits
	Footprint() Footprint

	// Reserve gives a page or slot memory of undefined content, unless it has some. A batch, ReadState and
	// WriteState may name only what is reserved. After ErrNoMemory the program is as it was.
	Reserve(Ref) error
	// Release gives that memory back, if it has any.
	Release(Ref)
	// ReadState shows a page or slot to read, which must neither change nor keep the bytes. Their layout is
	// the same on every backend. It may be called from several goroutines at once, and beside any call but
	// Close that does not change that page or slot. It returns read's error or its own.
	ReadState(ref Ref, read func([]byte) error) error
	// WriteState is the same for a write, beside calls that do not use that page or slot. What write is
	// shown is undefined, and it must fill all of it. After an error the content is undefined.
	WriteState(ref Ref, write func([]byte) error) error

	Close() error
}

// StateBytes returns a copy of a page or slot.
func StateBytes(p Program, ref Ref) (bytes []byte, err error) {
	err = p.ReadState(ref, func(state []byte) error {
		bytes = append(bytes, state...)
		return nil
	})
	return bytes, err
}
