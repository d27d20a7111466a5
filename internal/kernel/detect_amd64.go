//go:build !purego

package kernel

import "golang.org/x/sys/cpu"

func detect() (sets []*Set) {
	x := &cpu.X86
	if !x.HasAVX2 || !x.HasFMA { // every such CPU has F16C too
		return nil
	}
	sets = append(sets, &Set{"avx2", avx2Routines()})
	if x.HasAVX512F && x.HasAVX512BW && x.HasAVX512DQ && x.HasAVX512VL && x.HasAVX512VNNI {
		sets = append(sets, &Set{"avx512", avx512Routines()})
	}
	return sets
}
