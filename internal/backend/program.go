package backend

// NumericsVersion is part of every fingerprint. A change to any result raises it.
const NumericsVersion = 1

// Limits bound what a program is asked to do.
type Limits struct {
	Rows    int // tokens in one pass
	Logits  int // rows of logits in one pass
	Context int // tokens in one sequence
	Drafts  int // draft rows in one pass, which count among Rows too
	// Pages and Slots bound their numbers. Each takes memory only from its first use until its release,
	// so both may be sized for the whole of one shared budget.
	Pages, Slots int
	// Experts, if positive, bounds the bytes of experts that are repacked at one time. The others stay in
	// their files until a pass needs them. It is raised to one expert's bytes.
	Experts int64
}

// Footprint is the memory that a program takes, in bytes.
type Footprint struct {
	Weights, Scratch int64
	Experts          int64 // the part of Weights that Limits.Experts bounds
	Page             int64 // every per-token plane, for PageTokens positions
	Slot             int64 // every whole plane of one sequence; 0 if the plan has none
}

// Backend compiles plans.
type Backend interface {
	// Measure allocates nothing and reads no weights. Limits.Pages and Limits.Slots do not matter to it.
	Measure(*Plan, Limits) (Footprint, error)
	Compile(*Plan, Limits) (Program, error)
}

// Program runs a compiled plan. A row's bits depend on nothing but its own sequence's tokens.
// One goroutine uses it at a time, except that the bytes of a page or slot may be read or written
// while a pass that does not write or read them runs.
type Program interface {
	Run(*Batch, *Outputs) error
	// Keep advances the slot of each run of the last pass through the first rows[i] of its draft rows,
	// to the bits that plain decoding leaves, without reading the weights. It may be called once, before
	// any other pass, and leaves Outputs intact. Not calling it keeps none.
	Keep(rows []int) error
	Limits() Limits
	Footprint() Footprint
	// Page and Slot give the state's own bytes, in a layout that the fingerprint fixes.
	Page(n int) []byte
	Slot(n int) []byte
	// ReleasePage and ReleaseSlot return memory to the system. The content becomes undefined.
	ReleasePage(n int)
	ReleaseSlot(n int)
	Close() error
}
