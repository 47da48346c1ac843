device_sources += files(
  'admission.c',
  'cq.c',
  'cq_ex.c',
  'linger.c',
  'multicast.c',
  'post.c',
  'post_send_ex.c',
  'qp.c',
  'qp_hooks.c',
  'qp_modify.c',
  'srq.c',
  'xrc.c',
)
