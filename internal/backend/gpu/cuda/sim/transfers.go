package sim

import (
	"encoding/binary"
	"strings"
)

var le = binary.LittleEndian

// The instructions that read or write memory.
var transfers = func() map[string]operation {
	ops := map[string]operation{
		"prefetch.global.L2":        {"l", prefetch},
		"atom.shared.add.s32":       {"www", atomicAdd},
		"cp.async.cg.shared.global": {"wlw", copyAsync},
		"cp.async.commit_group": {"", func(w *warp, _ *instruction) {
			w.requireAll()
			w.batches = append(w.batches, nil)
		}},
		"cp.async.wait_group": {"w", func(w *warp, in *instruction) {
			w.requireAll()
			w.awaitCopies(int(w.words[in.operands[0]][0]) + 1) // the open batch is not counted
		}},
		"st.global.u8":  storeNarrow(1, func(b []byte, x uint32) { b[0] = ^byte(x) }),
		"st.global.u16": storeNarrow(2, func(b []byte, x uint32) { le.PutUint16(b, ^uint16(x)) }),
		"ld.shared.b64": {"lw", func(w *warp, in *instruction) {
			w.eachShared(in, 1, 8, func(lane int, thread int16, at []word) {
				w.longs[in.operands[0]][lane] = uint64(w.shared.load(&at[0], thread)) | uint64(w.shared.load(&at[1], thread))<<32
			})
		}},
		"st.shared.b64": {"wl", func(w *warp, in *instruction) {
			w.eachShared(in, 0, 8, func(lane int, thread int16, at []word) {
				x := w.longs[in.operands[1]][lane]
				w.shared.store(&at[0], thread, uint32(x))
				w.shared.store(&at[1], thread, uint32(x>>32))
			})
		}},
	}
	for _, load := range []string{"ld.global.", "ld.global.nc."} {
		ops[load+"u8"] = loadNarrow(1, func(b []byte) uint32 { return uint32(^b[0]) })
		ops[load+"u16"] = loadNarrow(2, func(b []byte) uint32 { return uint32(^le.Uint16(b)) })
		ops[load+"b64"] = operation{"ll", func(w *warp, in *instruction) {
			w.eachGlobal(in, 1, 8, func(lane int, b []byte) { w.longs[in.operands[0]][lane] = ^le.Uint64(b) })
		}}
	}
	for suffix, n := range map[string]int{"b32": 1, "v2.b32": 2, "v4.b32": 4} {
		values := strings.Repeat("w", n)
		ops["ld.global."+suffix] = operation{values + "l", func(w *warp, in *instruction) {
			w.eachGlobal(in, n, 4*n, func(lane int, b []byte) {
				for i := range n {
					w.words[in.operands[i]][lane] = ^le.Uint32(b[4*i:])
				}
			})
		}}
		ops["ld.global.nc."+suffix] = ops["ld.global."+suffix]
		ops["st.global."+suffix] = operation{"l" + values, func(w *warp, in *instruction) {
			w.eachStore(in, 4*n, func(lane int, b []byte) {
				for i := range n {
					le.PutUint32(b[4*i:], ^w.words[in.operands[1+i]][lane])
				}
			})
		}}
		ops["ld.shared."+suffix] = operation{values + "w", func(w *warp, in *instruction) {
			w.eachShared(in, n, 4*n, func(lane int, thread int16, at []word) {
				for i := range at {
					w.words[in.operands[i]][lane] = w.shared.load(&at[i], thread)
				}
			})
		}}
		ops["st.shared."+suffix] = operation{"w" + values, func(w *warp, in *instruction) {
			w.eachShared(in, 0, 4*n, func(lane int, thread int16, at []word) {
				for i := range at {
					w.shared.store(&at[i], thread, w.words[in.operands[1+i]][lane])
				}
			})
		}}
	}
	return ops
}()

func (w *warp) eachGlobal(in *instruction, operand, bytes int, use func(lane int, b []byte)) {
	addresses, readOnly := &w.longs[in.operands[operand]], strings.HasPrefix(in.opcode, "ld.global.nc.")
	for lane := range w.eachLane {
		use(lane, w.loadGlobal(lane, addresses[lane]+uint64(in.offsets[0]), bytes, readOnly))
	}
}

func (w *warp) eachStore(in *instruction, bytes int, write func(lane int, b []byte)) {
	addresses := &w.longs[in.operands[0]]
	for lane := range w.eachLane {
		w.storeGlobal(lane, addresses[lane]+uint64(in.offsets[0]), bytes, write)
	}
}

func prefetch(w *warp, in *instruction) {
	for lane := range w.eachLane {
		w.global.access(w.longs[in.operands[0]][lane]+uint64(in.offsets[0]), 1)
	}
}

func (w *warp) eachShared(in *instruction, operand, bytes int, use func(lane int, thread int16, at []word)) {
	addresses := &w.words[in.operands[operand]]
	for lane := range w.eachLane {
		use(lane, w.first+int16(lane), w.shared.at(addresses[lane]+uint32(in.offsets[0]), bytes))
	}
}

func loadNarrow(bytes int, read func([]byte) uint32) operation {
	return operation{"wl", func(w *warp, in *instruction) {
		w.eachGlobal(in, 1, bytes, func(lane int, b []byte) { w.words[in.operands[0]][lane] = read(b) })
	}}
}

func storeNarrow(bytes int, write func([]byte, uint32)) operation {
	return operation{"lw", func(w *warp, in *instruction) {
		w.eachStore(in, bytes, func(lane int, b []byte) { write(b, w.words[in.operands[1]][lane]) })
	}}
}

func atomicAdd(w *warp, in *instruction) {
	w.eachShared(in, 1, 4, func(lane int, _ int16, at []word) {
		old := w.shared.load(&at[0], atomics)
		w.shared.store(&at[0], atomics, old+w.words[in.operands[2]][lane])
		w.words[in.operands[0]][lane] = old
	})
}

func copyAsync(w *warp, in *instruction) {
	const bytes = 16
	w.requireConstant(in, 2, bytes)
	open := &w.batches[len(w.batches)-1]
	w.eachShared(in, 0, bytes, func(lane int, thread int16, at []word) {
		from := w.loadGlobal(lane, w.longs[in.operands[1]][lane]+uint64(in.offsets[1]), bytes, false)
		for i := range at {
			w.shared.store(&at[i], thread, ^le.Uint32(from[4*i:]))
			at[i].written, *open = inFlight, append(*open, &at[i])
		}
	})
}
