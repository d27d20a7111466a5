package main

// probeKernels multiply on registers alone, to measure what the CPU can do at best.
func probeKernels() []kernel {
	peak := func(name string, productsInLane int, multiply func(m machine, dst, a, b vec)) kernel {
		return kernel{name: "Peak" + name, field: "peak" + name, params: "products int", body: func(w writer, a arguments) {
			sums, x := w.vecs(w.budget()*3/4), w.vec()
			for _, v := range append(sums, x) {
				w.zero(v)
			}
			w.loop(a.reg["products"], len(sums)*w.lanes()*productsInLane, func() {
				for _, sum := range sums {
					multiply(w.machine, sum, x, x)
				}
			})
		}}
	}
	return []kernel{peak("Int8", 4, machine.multiplyBytes), peak("Float", 1, machine.fma)}
}
