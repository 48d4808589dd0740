package repl

import (
	"io"
	"strings"
	"testing"

	"github.com/cqct/cqct/internal/builtin"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/syntax"
)

func TestComplete(t *testing.T) {
	m := interp.New(interp.Config{Stdout: io.Discard, Stderr: io.Discard, Libraries: builtin.All()})
	if _, err := m.Run(&syntax.Source{Text: []byte(`
		touched = 0;
		@define touch(v ...) { touched = 1; }
		d = mkdom(@names c32le {
			typedef struct node Node;
			struct node { @0 int key; @4 Node *next; @8 union { @0 int kind; @4; }; @12 struct { @0 int x; @4; } at[2]; @20; };
			@0 Node *head; @4 Node heap;
		}, mkas(["dispatch" : touch]));
		p = (Node*){d}8;
		lazy = mktab(touch);
		things = ['ptr : p, 'all : [1, p], "text" : 2];`)}, false); err != nil {
		t.Fatal(err)
	}
	for text, want := range map[string]string{
		"lazy[1].":                    "",
		"1 + touch":                   "touch touched",
		"isproc":                      "isprocedure",
		"@lam":                        "lambda",
		"d`hea":                       "head heap",
		"(d`No":                       "Node",
		"(struct d`":                  "node",
		"f(d`head->":                  "at key kind next",
		"d`heap.next->next->k":        "key kind",
		"p[touch()].at[1].":           "x",
		"(*p).n":                      "next",
		"(&d`heap)->n":                "next",
		"((Node*)p)->n":               "next",
		"((struct d`node*)touch())->": "at key kind next",
		"things.":                     "all ptr",
		"things.all[1]->n":            "next",
		"d.looks":                     "looksym",
		"d.ns.looks":                  "looksym",
		"touch()->":                   "",
		"p->none.":                    "",
		"p.":                          "",
		"none`":                       "",
		"1.":                          "",
		")]->":                        "",
		".":                           "",
	} {
		head, words := Complete(m, text)
		if got := strings.Join(words, " "); got != want || len(words) > 0 && !strings.HasPrefix(head+words[0], text) {
			t.Errorf("%s: got %q then %q, want %q", text, head, got, want)
		}
	}
	if m.Intern("touched").Global.True() {
		t.Error("completion ran the script's code")
	}
}
