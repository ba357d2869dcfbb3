# The base, with the editor Geany, fonts and Xwayland. Try `litterbox enter NAME -- geany`.
version: 1
template: desktop

# packages: [geany-plugins, fonts-noto-cjk]
# setup: ["mkdir -p ~/notes"]   # once per home
