package backend

// Spread is a Program whose state lies in several processes, each of which stores its own part. These
// methods may be used beside passes, by one goroutine at a time. An error of theirs wraps ErrLost.
type Spread interface {
	Program
	Part() Part
	// Summon, on rank 0, starts the goroutine on each other rank that is to make the calls below in step with
	// it. It is called at most once, by the goroutine that runs passes.
	Summon() error
	// Meet gives every rank the bytes of each, however long they take to arrive.
	Meet(own []byte) ([][]byte, error)
	// Order sends what order points to from rank 0, and on the others reads into it. There it must be zero.
	Order(order any) error
	// Report is Meet within the time that a rank may take over an order.
	Report(own []byte) ([][]byte, error)
}

// Part is one rank's share of a Spread.
type Part struct {
	Rank, Ranks int
	Program     Program // has this rank's state
	Division    []byte  // differs between any two ways to divide that state
}
