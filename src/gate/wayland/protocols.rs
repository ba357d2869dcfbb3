//! The allow-list: the only globals that a box is offered. The tables behind them give each message's signature.

use wayland_protocols::{wp, xdg};
use wayland_server::backend::protocol::Interface;
use wayland_server::{Resource, protocol as core};

pub static DISPLAY: &Interface = &core::__interfaces::WL_DISPLAY_INTERFACE;

/// Each acts only on the client's own windows, or on input that the compositor sends to them.
const ALLOWED: &[fn() -> &'static Interface] = &[
    core::wl_compositor::WlCompositor::interface,
    core::wl_data_device_manager::WlDataDeviceManager::interface,
    core::wl_output::WlOutput::interface,
    core::wl_seat::WlSeat::interface,
    core::wl_shm::WlShm::interface,
    core::wl_subcompositor::WlSubcompositor::interface,
    wp::commit_timing::v1::server::wp_commit_timing_manager_v1::WpCommitTimingManagerV1::interface,
    wp::content_type::v1::server::wp_content_type_manager_v1::WpContentTypeManagerV1::interface,
    wp::cursor_shape::v1::server::wp_cursor_shape_manager_v1::WpCursorShapeManagerV1::interface,
    wp::fifo::v1::server::wp_fifo_manager_v1::WpFifoManagerV1::interface,
    wp::fractional_scale::v1::server::wp_fractional_scale_manager_v1::WpFractionalScaleManagerV1::interface,
    wp::linux_dmabuf::zv1::server::zwp_linux_dmabuf_v1::ZwpLinuxDmabufV1::interface,
    wp::linux_drm_syncobj::v1::server::wp_linux_drm_syncobj_manager_v1::WpLinuxDrmSyncobjManagerV1::interface,
    wp::pointer_constraints::zv1::server::zwp_pointer_constraints_v1::ZwpPointerConstraintsV1::interface,
    wp::pointer_gestures::zv1::server::zwp_pointer_gestures_v1::ZwpPointerGesturesV1::interface,
    wp::presentation_time::server::wp_presentation::WpPresentation::interface,
    wp::primary_selection::zv1::server::zwp_primary_selection_device_manager_v1::ZwpPrimarySelectionDeviceManagerV1::interface,
    wp::relative_pointer::zv1::server::zwp_relative_pointer_manager_v1::ZwpRelativePointerManagerV1::interface,
    wp::single_pixel_buffer::v1::server::wp_single_pixel_buffer_manager_v1::WpSinglePixelBufferManagerV1::interface,
    wp::tablet::zv2::server::zwp_tablet_manager_v2::ZwpTabletManagerV2::interface,
    wp::text_input::zv3::server::zwp_text_input_manager_v3::ZwpTextInputManagerV3::interface,
    wp::viewporter::server::wp_viewporter::WpViewporter::interface,
    xdg::activation::v1::server::xdg_activation_v1::XdgActivationV1::interface,
    xdg::decoration::zv1::server::zxdg_decoration_manager_v1::ZxdgDecorationManagerV1::interface,
    xdg::dialog::v1::server::xdg_wm_dialog_v1::XdgWmDialogV1::interface,
    xdg::shell::server::xdg_wm_base::XdgWmBase::interface,
    xdg::xdg_output::zv1::server::zxdg_output_manager_v1::ZxdgOutputManagerV1::interface,
];

pub fn allowed(name: &[u8]) -> Option<&'static Interface> {
    ALLOWED.iter().map(|interface| interface()).find(|interface| interface.name.as_bytes() == name)
}
