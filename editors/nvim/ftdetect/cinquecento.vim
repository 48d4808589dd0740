autocmd BufNewFile,BufRead *.cqct setfiletype cinquecento
