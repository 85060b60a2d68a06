package linematch

import (
	"fmt"
	"regexp/syntax"
	"slices"
	"unicode"
	"unicode/utf8"
)

// A table is a deterministic automaton: table[s|c] is the state after byte c in state s.
//
// It errs towards candidate in two ways that keep it small. It does not tell one
// character outside ASCII from another. And a state that there was no room or time
// for is candidate; states are made breadth first, so few lines get that far.
type table [maxStates << 8]state

// A state is its number times 256.
type state = uint16

const (
	candidate state = 0 << 8 // the line may match; no byte leads out of this state
	lineStart state = 1 << 8

	maxStates = 256
	maxSteps  = 5_000_000 // instructions followed while building
)

// A node is what a state stands for: the instructions that earlier bytes have
// reached, and a character of the same kind as the last, for ^ and \b.
type node struct {
	threads []uint32
	last    rune
}

type builder struct {
	prog  *syntax.Prog
	nodes []node
	ids   map[string]state
	steps int
}

func build(prog *syntax.Prog) *table {
	t := new(table)
	b := builder{prog: prog, nodes: []node{{}, {last: -1}}, ids: map[string]state{}}
	for i := 1; i < len(b.nodes) && b.steps < maxSteps; i++ {
		b.fill(t[i<<8:][:256], b.nodes[i])
	}
	return t
}

func (b *builder) fill(row []state, n node) {
	_, matchesAtEnd := b.follow(n, -1)
	for _, kind := range []rune{'a', ' '} {
		ready, matched := b.follow(n, kind)
		if matched {
			continue
		}
		var last []uint32 // neighbouring bytes mostly lead to one state
		var id state
		for c := range rune(256) {
			if syntax.IsWordChar(c) != (kind == 'a') {
				continue
			}
			if next := b.advance(n, ready, c); id == candidate || !slices.Equal(next, last) {
				last, id = next, b.stateOf(node{next, kind})
			}
			row[c] = id
		}
	}
	row['\n'] = lineStart
	if matchesAtEnd {
		row['\n'], row['\r'] = candidate, candidate
	}
}

// follow returns the instructions that are ready to take the character next, which
// is -1 at the end of a line, and whether a match ends before it.
func (b *builder) follow(n node, next rune) (ready []*syntax.Inst, matched bool) {
	context := syntax.EmptyOpContext(n.last, next)
	seen := make([]bool, len(b.prog.Inst))
	for stack := append([]uint32{uint32(b.prog.Start)}, n.threads...); len(stack) > 0; b.steps++ {
		pc := stack[len(stack)-1]
		stack = stack[:len(stack)-1]
		if seen[pc] {
			continue
		}
		seen[pc] = true
		switch inst := &b.prog.Inst[pc]; inst.Op {
		case syntax.InstMatch:
			return nil, true
		case syntax.InstFail:
		case syntax.InstAlt, syntax.InstAltMatch:
			stack = append(stack, inst.Out, inst.Arg)
		case syntax.InstCapture, syntax.InstNop:
			stack = append(stack, inst.Out)
		case syntax.InstEmptyWidth:
			if syntax.EmptyOp(inst.Arg)&^context == 0 {
				stack = append(stack, inst.Out)
			}
		default:
			ready = append(ready, inst)
		}
	}
	return ready, false
}

// advance returns the threads after byte c.
func (b *builder) advance(n node, ready []*syntax.Inst, c rune) (threads []uint32) {
	b.steps += len(ready)
	for _, inst := range ready {
		if c < utf8.RuneSelf && inst.MatchRune(c) || c >= utf8.RuneSelf && matchesWide(inst) {
			threads = append(threads, inst.Out)
		}
	}
	// Such a byte goes on with the last character or, in broken UTF-8, is one itself.
	if !utf8.RuneStart(byte(c)) && n.last == ' ' {
		threads = append(threads, n.threads...)
	}
	slices.Sort(threads)
	return slices.Compact(threads)
}

// matchesWide reports whether inst takes any character outside ASCII.
func matchesWide(inst *syntax.Inst) bool {
	if len(inst.Rune) == 0 {
		return false
	}
	highest := inst.Rune[len(inst.Rune)-1]
	if len(inst.Rune) == 1 && syntax.Flags(inst.Arg)&syntax.FoldCase != 0 {
		for r := unicode.SimpleFold(inst.Rune[0]); r != inst.Rune[0]; r = unicode.SimpleFold(r) {
			highest = max(highest, r) // k is also the Kelvin sign
		}
	}
	return highest >= utf8.RuneSelf
}

func (b *builder) stateOf(n node) state {
	b.steps += 10 * (1 + len(n.threads))
	key := fmt.Sprint(n)
	id, ok := b.ids[key]
	if !ok && len(b.nodes) < maxStates {
		id = state(len(b.nodes) << 8)
		b.ids[key], b.nodes = id, append(b.nodes, n)
	}
	return id
}
