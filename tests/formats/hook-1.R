# >>> mlpkg hook r: `mlpkg hook r --remove` takes this block out (mlpkg made this file)
local({
  mlpkg <- "/usr/bin/mlpkg"
})
# <<< mlpkg hook r
