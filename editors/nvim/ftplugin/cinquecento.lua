vim.bo.commentstring = "// %s"
vim.bo.comments = "s1:/*,mb:*,ex:*/,://"
vim.bo.cindent = true
vim.b.undo_ftplugin = "setlocal commentstring< comments< cindent<"
